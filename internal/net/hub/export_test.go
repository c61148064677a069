package hub

import "time"

// Hurry shortens the waits between tries, and makes parts that suit small files.
func (c *Client) Hurry() *Client {
	c.firstDelay, c.partSize = time.Millisecond, 100_000
	return c
}
