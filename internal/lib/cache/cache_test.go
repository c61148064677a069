package cache

import "testing"

func TestTheLeastRecentlyUsedGo(t *testing.T) {
	c := New[string, int](10)
	c.Add("a", 1, 4)
	c.Add("b", 2, 4)
	c.Add("b", 3, 4) // its old size no longer counts
	c.Get("a")
	c.Add("c", 4, 4)
	c.Add("huge", 5, 11)
	for key, want := range map[string]int{"a": 1, "b": 0, "c": 4, "huge": 0} {
		if got, ok := c.Get(key); got != want || ok != (want != 0) {
			t.Errorf("%s is %d, %t", key, got, ok)
		}
	}
}
