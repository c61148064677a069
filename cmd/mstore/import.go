package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"mstore/internal/lib/fault"
	"mstore/internal/net/hub"
	"mstore/internal/net/link"
	"mstore/store"
)

type importOptions struct {
	store.ImportOptions
	labels                     []string
	tokenFile, caFile, bwlimit string
}

func (a *app) importHub() *cobra.Command {
	var opts importOptions
	var fromCache bool
	cmd := &cobra.Command{
		Use:   "import (hf://ORG/NAME[@REV] [REF] | --hf-cache [DIR])",
		Short: "Store a model straight from a Hugging Face hub",
		Long: `Store a model straight from a Hugging Face hub, with no second copy on disk.

REV is a branch, a tag or a commit. REF is ORG/NAME unless given, with REV as its
tag. Every file is checked against the hub's hash, and files that the store has
are not downloaded. Running the command again resumes it.

HF_ENDPOINT names another hub. The token is HF_TOKEN, or the one that
"hf auth login" saved. With HF_HUB_OFFLINE=1 the command refuses to run.

With --hf-cache, store every model that Hugging Face's clients have downloaded, bases
first, and contact nobody. DIR is their cache, by default as HF_HUB_CACHE or HF_HOME say.`,
		Example: `  mstore import hf://HuggingFaceTB/SmolLM2-135M smol:base
  mstore import hf://HuggingFaceTB/SmolLM2-135M-Instruct smol:instruct --include '*.safetensors' --include '*.json'
  HF_ENDPOINT=https://hub.example.com mstore import hf://team/model@v3
  mstore import --hf-cache`,
		Args: func(cmd *cobra.Command, args []string) error {
			if fromCache {
				return nil
			}
			return takes(1, 2)(cmd, args)
		},
		RunE: a.run(func(ctx context.Context, args []string) error {
			if fromCache {
				return a.importCache(ctx, args, &opts)
			}
			return a.runImport(ctx, args[0], append(args, "")[1], &opts)
		}),
	}
	flags := cmd.Flags()
	addFlags(flags, &opts.AddOptions, &opts.labels)
	flags.BoolVar(&fromCache, "hf-cache", false, "take every model in a Hugging Face cache, instead of one from a hub")
	flags.StringVar(&opts.tokenFile, "token-file", "", "the `file` with the hub's token (default $HF_TOKEN, else the saved login)")
	flags.StringVar(&opts.caFile, "ca-file", "", "also trust the CA in this PEM `file`")
	flags.StringVar(&opts.bwlimit, "bwlimit", "", "download at most this `rate` of bytes a second, such as 50M")
	flags.DurationVar(&opts.Timeout, "timeout", 0, "how long a download may carry nothing before it is tried anew (default 1m, or $HF_HUB_DOWNLOAD_TIMEOUT if longer)")
	return cmd
}

func (a *app) runImport(ctx context.Context, from, ref string, opts *importOptions) (err error) {
	if err := hub.CheckOnline(); err != nil {
		return err
	}
	if opts.Labels, err = parseLabels(opts.labels); err != nil {
		return err
	}
	if opts.BWLimit, err = parseSize("bwlimit", opts.bwlimit); err != nil {
		return err
	}
	if opts.RootCAs, err = readCAs(opts.caFile); err != nil {
		return err
	}
	if opts.Token, err = hubToken(opts.tokenFile); err != nil {
		return err
	}
	if opts.Timeout <= 0 {
		seconds, _ := strconv.ParseUint(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10, 32)
		opts.Timeout = max(link.DefaultStall, time.Duration(seconds)*time.Second)
	}
	opts.Endpoint = os.Getenv("HF_ENDPOINT")
	opts.Progress, opts.Waiting = a.reportWithNotes()
	s, err := a.store(ctx)
	if err != nil {
		return err
	}
	imported, err := s.Import(ctx, from, ref, opts.ImportOptions)
	if err != nil {
		return err
	}
	a.warn(imported.Notes)
	return result(a, imported, []string{imported.Root.String()}, func() {
		a.printAdded("imported", imported.Ref, &imported.Added, []string{"  downloaded", size(imported.DownloadedBytes), "from commit " + imported.Commit})
	})
}

// reportWithNotes lets notes from any goroutine share the display with progress.
func (a *app) reportWithNotes() (store.Progress, func(string)) {
	var display sync.Mutex
	report := a.report()
	progress := func(phase string, done, total int64) {
		display.Lock()
		defer display.Unlock()
		if report != nil {
			report(phase, done, total)
		}
	}
	return progress, func(note string) {
		display.Lock()
		defer display.Unlock()
		a.warn([]string{note})
	}
}

// hubToken returns the token in the given file, or else the user's own, if any.
func hubToken(given string) (token string, err error) {
	variable, saved := hub.FindToken()
	switch {
	case given != "":
		token, err = readToken(given)
	case variable != "":
		token, err = checkToken(variable, os.Getenv(variable))
	default:
		info, statErr := os.Stat(saved)
		if errors.Is(statErr, fs.ErrNotExist) || statErr == nil && info.Size() == 0 {
			return "", nil
		}
		token, err = readToken(saved)
	}
	if err != nil {
		// The advice for a server's token does not fit a hub's.
		return "", fault.WithHint(errors.New(err.Error()), "give a token from the hub's settings, or set HF_HUB_DISABLE_IMPLICIT_TOKEN=1 to do without")
	}
	return token, nil
}
