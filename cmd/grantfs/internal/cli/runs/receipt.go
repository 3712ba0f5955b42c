package runs

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/app"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// ReceiptCommand returns `grantfs receipt`.
func ReceiptCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "receipt",
		Short: "Get and verify the signed account of a run",
		Long: `A receipt holds a run's grants and its hash-chained log, signed by grantd and kept in
the bucket.`,
	}
	cmd.AddCommand(receiptGetCommand(a), receiptVerifyCommand(a))
	return cmd
}

func receiptGetCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get RUN",
		Short:   "Print a run's receipt as JSON",
		Long:    `Ancestor grants that you may not see appear only as an id and a digest.`,
		Example: `  grantfs receipt get last > receipt.json`,
		Args:    ui.Args("RUN"),
	}
	ui.JSONFlag(cmd) // accepted for uniformity: the output is always JSON
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := a.Client()
		if err != nil {
			return err
		}
		r, err := client.OpenReceipt(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		defer r.Close()
		return ui.CopyJSON(cmd.OutOrStdout(), r.Text())
	}
	return cmd
}

func receiptVerifyCommand(a *app.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Check that a receipt is whole, and that its run stayed inside its grant",
		Long: `Status 0 means that the signature and the chain hold, each grant lies within its parent,
and the grant allowed every action. FILE may be -.`,
		Example: `  grantfs keys show --json > keys.json
  grantfs receipt verify receipt.json --keys keys.json`,
		Args: ui.Args("FILE"),
	}
	asJSON := ui.JSONFlag(cmd)
	cmd.Flags().String("keys", "", "verify offline, against the keys in the file `JWKS`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := withReceipt(cmd, args[0], func(r *receipt.Stream) error { return verify(a, cmd, r, *asJSON) })
		if errors.Is(err, receipt.ErrMalformed) {
			return api.WithHint(fmt.Errorf("%s: %w", args[0], err), "`grantfs receipt get RUN` prints one")
		}
		return err
	}
	return cmd
}

func verify(a *app.App, cmd *cobra.Command, r *receipt.Stream, asJSON bool) error {
	keys, err := verifyingKeys(a, cmd)
	if err != nil {
		return err
	}
	counts, err := r.Verify(keys)
	switch {
	case errors.Is(err, receipt.ErrWithheld):
		return api.WithHint(fmt.Errorf("%w, so the run's cannot be checked against them; all else holds", err),
			"have "+r.Run.User+" or an auditor get the receipt")
	case errors.Is(err, receipt.ErrSignature):
		return api.WithHint(err, "if the key was rotated, `grantfs keys show --json` prints the present set")
	case err != nil:
		return err
	case asJSON:
		return ui.PrintJSON(cmd, report.ProofOf(r, counts))
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), report.ProofOf(r, counts))
	return err
}

// withReceipt calls use with the receipt in a file. One that cannot be read twice, such as a pipe, is copied first.
func withReceipt(cmd *cobra.Command, name string, use func(*receipt.Stream) error) error {
	in := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return fmt.Errorf("cannot read the receipt: %w", err)
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			r, err := receipt.Open(io.NewSectionReader(file, 0, info.Size()))
			if err != nil {
				return err
			}
			return use(r)
		}
		in = file
	}
	r, err := receipt.Spool("", func(w io.Writer) error {
		if _, err := io.Copy(w, in); err != nil {
			return fmt.Errorf("cannot read the receipt: %w", err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer r.Close()
	return use(r.Stream)
}

// verifyingKeys returns the keys in the file that --keys names, or else grantd's.
func verifyingKeys(a *app.App, cmd *cobra.Command) (grant.KeySet, error) {
	if file := cmd.Flag("keys"); file.Changed {
		return app.ReadKeys(file.Value.String())
	}
	client, err := a.Client()
	if err != nil {
		return grant.KeySet{}, err
	}
	return client.Keys(cmd.Context())
}
