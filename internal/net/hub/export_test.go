package hub

import "time"

// Hurry shortens the waits between tries, and makes stripes that suit small files.
func (c *Client) Hurry() *Client {
	c.backoff, c.stripe = time.Millisecond, 100_000
	return c
}
