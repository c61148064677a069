package main

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

func (a *app) token() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Say who may use which models on a server",
		Long: `Say who may use which models on a server. The tokens are in a file that holds only
their hashes. A server that was started with --tokens follows every change to it.`,
		Example: `  mstore token create ci --tokens tokens.json --write 'team/*' --expires 90d -q > ci.token
  mstore serve --tokens tokens.json`,
	}
	cmd.AddCommand(a.tokenCreate(), a.tokenList(), a.tokenRevoke())
	return cmd
}

// onTokens gives cmd the flag that names the file, and has it run body with that.
func (a *app) onTokens(cmd *cobra.Command, body func(path string, args []string) error) *cobra.Command {
	var path string
	cmd.Flags().StringVar(&path, "tokens", "", "the `file` of tokens")
	cmd.RunE = a.run(func(_ context.Context, args []string) error {
		if path == "" {
			return fault.Errorf(store.ErrUsage, "token %s needs --tokens FILE", cmd.Name())
		}
		return body(path, args)
	})
	return cmd
}

func (a *app) tokenCreate() *cobra.Command {
	var scopes tokens.Scopes
	var expires string
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a token, and print its secret once",
		Long: `Make a token, and print its secret once. In a glob, * stands for any text, so '*' is
every model. --write and --delete each allow reading too.

The name "anonymous" has no secret: its --read opens models to everybody.`,
		Example: `  mstore token create ana --tokens tokens.json --read 'base/*' --write 'ana/*' --delete 'ana/*'
  mstore token create anonymous --tokens tokens.json --read 'public/*'`,
		Args: takes(1, 1),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&scopes.Read, "read", nil, "allow reading the models that match this `glob` (repeatable)")
	flags.StringArrayVar(&scopes.Write, "write", nil, "allow adding versions to those that match this `glob` (repeatable)")
	flags.StringArrayVar(&scopes.Delete, "delete", nil, "allow rm, prune and --force on those that match this `glob` (repeatable)")
	flags.StringVar(&expires, "expires", "", "stop working after this `duration`, such as 12h or 90d (default never)")
	return a.onTokens(cmd, func(path string, args []string) error {
		t := tokens.Token{Name: args[0], Scopes: scopes, Created: time.Now().UTC()}
		if flags.Changed("expires") {
			lifetime, err := parseDuration("expires", expires)
			if err != nil {
				return err
			}
			t.Expires = t.Created.Add(lifetime)
		}
		return a.createToken(path, t)
	})
}

// parseDuration is [time.ParseDuration] that knows days too, and takes only what is above zero.
func parseDuration(flag, value string) (time.Duration, error) {
	hours := value
	if days, err := strconv.ParseUint(strings.TrimSuffix(value, "d"), 10, 32); err == nil && strings.HasSuffix(value, "d") {
		hours = strconv.FormatUint(24*days, 10) + "h"
	}
	d, err := time.ParseDuration(hours)
	if err != nil || d <= 0 {
		return 0, fault.Errorf(store.ErrUsage, "--%s %q is not a duration such as 30m, 12h or 90d", flag, value)
	}
	return d, nil
}

func (a *app) createToken(path string, t tokens.Token) error {
	created := struct {
		tokens.Token
		Secret string `json:"token,omitempty"`
	}{Token: t}
	err := tokens.Update(path, func(f *tokens.File) (err error) {
		created.Secret, err = f.Create(t)
		return err
	})
	if err != nil {
		return err
	}
	if t.Name == tokens.Anonymous {
		return result(a, created, nil, func() { a.printf("everybody may read %s", strings.Join(t.Read, ", ")) })
	}
	return result(a, created, []string{created.Secret}, func() {
		a.warn([]string{"this is the only time that the token is shown"})
		a.printf("%s", created.Secret)
	})
}

// A listedToken is a token as ls and revoke print it.
type listedToken struct {
	tokens.Token
	Expired bool `json:"expired"`
}

type tokenList struct {
	Tokens []listedToken `json:"tokens"`
}

func (a *app) tokenList() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Short: "List the tokens, without their secrets", Args: takes(0, 0)}
	return a.onTokens(cmd, func(path string, _ []string) error {
		f, err := tokens.ReadFile(path)
		if err != nil {
			return err
		}
		list, rows := tokenList{[]listedToken{}}, [][]string{{"NAME", "READ", "WRITE", "DELETE", "EXPIRES"}}
		var names []string
		for _, t := range f.Tokens() {
			listed := listedToken{t, t.Expired(time.Now())}
			list.Tokens, names, rows = append(list.Tokens, listed), append(names, t.Name), append(rows, listed.row())
		}
		return result(a, list, names, func() { a.table(rows) })
	})
}

func (t listedToken) row() []string {
	row := []string{t.Name}
	for _, globs := range [][]string{t.Read, t.Write, t.Delete} {
		row = append(row, cmp.Or(strings.Join(globs, ","), "-"))
	}
	switch {
	case t.Expired:
		return append(row, "expired")
	case t.Expires.IsZero():
		return append(row, "never")
	}
	return append(row, t.Expires.UTC().Format("2006-01-02 15:04 UTC"))
}

func (a *app) tokenRevoke() *cobra.Command {
	cmd := &cobra.Command{Use: "revoke NAME", Short: "Remove a token, and end its requests in progress", Args: takes(1, 1)}
	return a.onTokens(cmd, func(path string, args []string) error {
		if _, err := tokens.ReadFile(path); err != nil { // Update takes a mistyped path for an empty file
			return err
		}
		var revoked tokens.Token
		err := tokens.Update(path, func(f *tokens.File) (err error) {
			revoked, err = f.Revoke(args[0])
			return err
		})
		if err != nil {
			return err
		}
		return result(a, revoked, nil, func() { a.printf("revoked %s", revoked.Name) })
	})
}
