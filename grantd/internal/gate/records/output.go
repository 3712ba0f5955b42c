package records

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const outputFormat = 1

// storedOutput is the object that has a run's output.
type storedOutput struct {
	Format int               `json:"format"`
	Pieces []api.OutputPiece `json:"pieces"`
}

func outputKey(ws grant.Workspace, run string) string {
	return ws.Key(grant.Reserved + "/output/" + run + ".json")
}

// PutOutput stores a run's output, in place of any earlier.
func (r *Records) PutOutput(ctx context.Context, ws grant.Workspace, run string, pieces []api.OutputPiece) error {
	text, err := json.Marshal(storedOutput{outputFormat, pieces})
	if err != nil {
		return err
	}
	_, err = r.objects.Put(ctx, ws.Bucket, outputKey(ws, run), text, storage.Header{ContentType: "application/json"}, storage.Condition{})
	return err
}

// Output returns what PutOutput has stored, or nothing if someone has deleted that.
func (r *Records) Output(ctx context.Context, ws grant.Workspace, run string) ([]api.OutputPiece, error) {
	key := outputKey(ws, run)
	text, err := r.objects.ReadAll(ctx, ws.Bucket, key)
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stored storedOutput
	if json.Unmarshal(text, &stored) != nil || stored.Format != outputFormat {
		return nil, &api.Error{
			Code: api.CodeInternal, Message: fmt.Sprintf("cannot read the output in %q: it is damaged or of another format", key),
			Hint: "use the version of grantd that wrote it, or restore the object",
		}
	}
	return stored.Pieces, nil
}
