// Command peer is Go's reverse proxy, as the router's differential test runs it.
// It takes the backend's address, prints its own, and ends with its standard input.
package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

// withWholeBody reads a request's body before the proxy gets it. Go's server closes a body once the answer begins.
// If the proxy is still reading it then, as happens on a busy machine, it breaks off the answer.
func withWholeBody(proxy http.Handler) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			http.Error(writer, err.Error(), http.StatusBadRequest)
			return
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(writer, request)
	}
}

func main() {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: os.Args[1]})
	// By default the transport would ask for gzip on the client's behalf.
	proxy.Transport = &http.Transport{DisableCompression: true}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	go func() { log.Fatal(http.Serve(listener, withWholeBody(proxy))) }()
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		log.Fatal(err)
	}
}
