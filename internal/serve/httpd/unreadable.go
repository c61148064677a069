package httpd

import "net/http"

// TokensError returns why the named tokens could not be read for a request, or nil. It is for a route that words its own refusals.
func TokensError(r *http.Request) error {
	err, _ := r.Context().Value(unreadableKey{}).(error)
	return err
}
