package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"mstore/internal/attest/manifest"
	"mstore/internal/lib/fault"
	"mstore/merkle"
	"mstore/store"
)

func (a *app) prove() *cobra.Command {
	var tensor, dataFile string
	var index int
	cmd := &cobra.Command{
		Use:   "prove REF|PATH --tensor NAME",
		Short: "Prove that a tensor, or one chunk of it, belongs to a version",
		Long: `Print a small JSON proof that binds a tensor's name, dtype, shape and bytes to the
version's root. "mstore verify-proof" checks it with neither a store nor the rest of
the model. If several weight sets have the tensor, name it as SET:NAME.`,
		Example: `  mstore prove smol --tensor model.norm.weight --data norm.bin > proof.json
  mstore prove smol --tensor model.embed_tokens.weight --chunk 7 --data chunk.bin > proof.json`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeRefs,
	}
	cmd.RunE = a.run(func(ctx context.Context, args []string) error {
		var chunk *int
		if cmd.Flags().Changed("chunk") {
			chunk = &index
		}
		v, err := a.refOrPath(ctx, args[0], store.ReadOptions{})
		if err != nil {
			return err
		}
		proof, err := v.Prove(tensor, chunk)
		if err == nil && dataFile != "" {
			err = writeProved(dataFile, v, tensor, chunk)
		}
		if err != nil {
			return err
		}
		a.json = true // a proof has no other form
		return result(a, proof, nil, nil)
	})
	cmd.Flags().StringVar(&tensor, "tensor", "", "the `name` of the tensor")
	cmd.Flags().IntVar(&index, "chunk", 0, "prove only the chunk with this `index`, from 0")
	cmd.Flags().StringVar(&dataFile, "data", "", "also write the bytes that are proved to this new `file`")
	_ = cmd.MarkFlagRequired("tensor") // the flag exists
	return cmd
}

func writeProved(path string, v *store.Version, tensor string, chunk *int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, os.ErrExist) {
		return fault.WithHint(fault.Errorf(store.ErrConflict, "%s exists", path), "choose another name for --data")
	} else if err != nil {
		return err
	}
	if chunk == nil {
		err = v.WriteTensor(file, tensor)
	} else {
		err = v.WriteChunk(file, tensor, *chunk)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (a *app) verifyProof() *cobra.Command {
	var root *merkle.ID
	cmd := &cobra.Command{
		Use:   "verify-proof PROOF DATA --root ROOT",
		Short: "Check a proof and its data against a root",
		Long: `Check that DATA is the tensor, or the chunk, that PROOF says it is, in the version
with this root. DATA is a file, or - for standard input. No store is needed.`,
		Example: `  mstore verify-proof proof.json norm.bin --root $ROOT
  mstore cat smol --tensor model.norm.weight | mstore verify-proof proof.json - --root $ROOT`,
		Args: takes(2, 2),
		RunE: a.run(func(_ context.Context, args []string) error { return a.runVerifyProof(args[0], args[1], *root) }),
	}
	rootFlag(cmd.Flags(), &root, "root", "the `root` that you trust, all 64 digits")
	_ = cmd.MarkFlagRequired("root") // the flag exists
	return cmd
}

func (a *app) runVerifyProof(proofPath, dataPath string, root merkle.ID) error {
	encoded, _, err := manifest.ReadText(proofPath, manifest.MaxProofSize, "a proof")
	if err != nil {
		return err
	}
	var proof merkle.Proof
	if err := manifest.Unmarshal(encoded, &proof, json.RejectUnknownMembers(true)); err != nil {
		return fault.WithHint(fault.Errorf(store.ErrCorrupt, "%s is not a proof: %w", proofPath, err), "give what `mstore prove` printed first, and the data second")
	}
	data := os.Stdin
	if dataPath != "-" {
		if data, err = os.Open(dataPath); err != nil {
			return fault.WithHint(err, "check the path")
		}
		defer data.Close()
	}
	switch err := proof.Verify(root, data); {
	case errors.Is(err, merkle.ErrMismatch):
		return a.printVerdict(&store.Verdict{Problems: []store.Problem{{Tensor: proof.Tensor, Chunk: proof.Chunk, Reason: err.Error()}}})
	case err != nil:
		return err
	}
	what := fmt.Sprintf("%s:%s, %s %v", proof.Set, proof.Tensor, proof.DType, proof.Shape)
	note := "only this tensor was checked, and not the version's other tensors or files"
	if proof.Chunk != nil {
		note = "only this chunk was checked, and not the rest of the tensor or of the version"
		what = fmt.Sprintf("chunk %d of %s", *proof.Chunk, what)
	}
	verdict := store.Verdict{OK: true, Problems: []store.Problem{}, CheckedBytes: proof.Path[0].Size, Notes: []string{note}}
	a.warn(verdict.Notes)
	return result(a, verdict, nil, func() { a.printf("ok: the data is %s", what) })
}
