package ledger

import (
	"encoding/json"
	"fmt"
	"strings"
)

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// andWords adds that each word of text is, in any case, somewhere in the SQL expression plain or in the strings of the
// JSON in the column encoded.
func (c *conditions) andWords(text, plain, encoded string) {
	for word := range strings.FieldsSeq(text) {
		quoted, _ := json.Marshal(word) // a string always encodes
		c.args = append(c.args, "%"+likeEscaper.Replace(word)+"%", "%"+likeEscaper.Replace(string(quoted[1:len(quoted)-1]))+"%")
		fmt.Fprintf(&c.text, ` AND (LOWER(%s) LIKE LOWER($%d) ESCAPE '\' OR LOWER(%s) LIKE LOWER($%d) ESCAPE '\') `,
			plain, len(c.args)-1, encoded, len(c.args))
	}
}
