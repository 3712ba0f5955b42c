package prompt

import (
	"bufio"
	"io"
)

// maxLine keeps an answer within one row, so that no input can scroll the request off the screen.
const maxLine = 20

const (
	ctrlC     = 0x03
	ctrlD     = 0x04
	backspace = 0x08
	ctrlU     = 0x15
	escape    = 0x1b
	del       = 0x7f
)

// readLine reads a short line of letters, digits and spaces from a raw terminal, and echoes it. It returns io.EOF for Ctrl-C
// and Ctrl-D. A general line editor will not do, because its keys can clear the screen and its lines can fill it.
func readLine(keys *bufio.Reader, echo io.Writer) (string, error) {
	var line []byte
	for {
		if _, err := io.WriteString(echo, "\r\x1b[K> "+string(line)); err != nil {
			return "", err
		}
		key, err := readKey(keys)
		switch {
		case err != nil:
			return "", err
		case key == ctrlC || key == ctrlD:
			return "", io.EOF
		case key == '\r' || key == '\n':
			return string(line), nil
		case key == backspace || key == del:
			line = line[:max(len(line)-1, 0)]
		case key == ctrlU:
			line = nil
		case len(line) < maxLine && (key == ' ' || '0' <= key && key <= '9' || 'a' <= key|0x20 && key|0x20 <= 'z'):
			line = append(line, key)
		}
	}
}

// readKey passes over control sequences, such as the reports of the mouse and the focus that the sandbox may have turned on.
func readKey(keys *bufio.Reader) (byte, error) {
	key, err := keys.ReadByte()
	for err == nil && key == escape {
		key, err = keys.ReadByte()
		if key != '[' {
			continue
		}
		for ended := false; err == nil && !ended; {
			key, err = keys.ReadByte()
			if key < ' ' {
				return key, err
			}
			ended = key >= '@'
		}
		if err == nil {
			key, err = keys.ReadByte()
		}
	}
	return key, err
}
