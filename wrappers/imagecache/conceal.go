package imagecache

import (
	"strconv"
	"strings"
)

// minSecretBytes keeps an empty secret, such as "{}", from matching by chance.
const minSecretBytes = 5

// conceal takes a pull secret out of the message of an error that repeats it.
func conceal(err error, secret []byte) error {
	plain := strings.TrimSpace(string(secret))
	if err == nil || len(plain) < minSecretBytes {
		return err
	}
	const mark = "[pull secret]"
	quoted, text := strconv.Quote(plain), err.Error()
	safe := strings.ReplaceAll(strings.ReplaceAll(text, plain, mark), quoted[1:len(quoted)-1], mark)
	if safe == text {
		return err
	}
	return &concealedError{safe, err}
}

type concealedError struct {
	text  string
	cause error
}

func (e *concealedError) Error() string { return e.text }
func (e *concealedError) Unwrap() error { return e.cause }
