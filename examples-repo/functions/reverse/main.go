// The request's body arrives on stdin, and stdout is the answer.
package main

import (
	"io"
	"os"
	"slices"
)

func main() {
	body, err := io.ReadAll(os.Stdin)
	if err != nil {
		panic(err)
	}
	letters := []rune(string(body))
	slices.Reverse(letters)
	if _, err := os.Stdout.WriteString(string(letters) + "\n"); err != nil {
		panic(err)
	}
}
