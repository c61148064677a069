package hub

import "time"

// Hurry shortens the waits between tries.
func (c *Client) Hurry() *Client {
	c.backoff = time.Millisecond
	return c
}
