package main

import (
	"context"

	"github.com/spf13/cobra"

	"mstore/store"
)

func (a *app) sign() *cobra.Command {
	opts := attestOptions{AttestOptions: store.AttestOptions{Format: store.FormatSignature}}
	cmd := &cobra.Command{
		Use:   "sign REF|PATH --key FILE -o FILE",
		Short: "Sign a version, for mstore or model_signing to check",
		Long: `Write an OpenSSF Model Signing bundle. The key is an ECDSA private key in PEM, on
P-256, P-384 or P-521. Nothing is sent anywhere.`,
		Example: `  openssl ecparam -name prime256v1 -genkey -noout -out key.pem
  openssl ec -in key.pem -pubout -out key.pub
  mstore sign smol:instruct --key key.pem -o model.sig
  mstore verify ./download --signature model.sig --key key.pub`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
		RunE:              a.run(func(ctx context.Context, args []string) error { return a.attest(ctx, args[0], &opts) }),
	}
	cmd.Flags().StringVar(&opts.Key, "key", "", "the PEM `file` with the private key")
	opts.register(cmd, "the `file` for the signature")
	_ = cmd.MarkFlagRequired("key") // the flags exist
	_ = cmd.MarkFlagRequired("output")
	return cmd
}
