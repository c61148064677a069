package oci

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
)

// library stands for no namespace, since ollama insists on one.
const library = "library/"

var (
	separators       = regexp.MustCompile(`[._-]+`)
	allowedSeparator = regexp.MustCompile(`^(\.|__?|-+)$`)
)

// repositoryOf spells a model's name by OCI's grammar: in lower case, with no
// separator at either end of a part, and with a dash for a run that is not allowed.
func repositoryOf(model string) string {
	parts := strings.Split(strings.ToLower(model), "/")
	for i, part := range parts {
		parts[i] = separators.ReplaceAllStringFunc(strings.Trim(part, "._-"), func(run string) string {
			if allowedSeparator.MatchString(run) {
				return run
			}
			return "-"
		})
	}
	return strings.Join(parts, "/")
}

// isSpelling reports whether name is how a client must spell a model. ollama allows no dot in a namespace.
func isSpelling(name, model string) bool {
	repository := repositoryOf(model)
	namespace, rest, hasNamespace := strings.Cut(repository, "/")
	if !hasNamespace {
		return name == repository || name == library+repository
	}
	return name == repository || name == strings.ReplaceAll(namespace, ".", "-")+"/"+rest
}

// findModel looks only at the models that the request may read. A model of the very name comes before other spellings.
func (c *request) findModel(name string) (*catalog.Model, error) {
	if catalog.CheckName(name) != nil {
		return nil, refusal(http.StatusBadRequest, codeNameInvalid, "%.200q is not a model's name: use NAME or ORG/NAME", name)
	}
	exact := c.readable(slices.Compact([]string{name, strings.TrimPrefix(name, library)}))
	for _, candidate := range exact {
		if m, err := c.repo.Model(c.r.Context(), candidate); !isAbsent(err) {
			return m, err
		}
	}
	found, err := c.modelsSpelt(strings.ToLower(name))
	switch {
	case err != nil:
		return nil, err
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, refusal(http.StatusBadRequest, codeNameInvalid, "%s fits both %s and %s; give the version another name with `mstore tag`", name, found[0].Name, found[1].Name)
	case len(exact) == 0:
		return nil, c.denied(name)
	}
	return nil, refusal(http.StatusNotFound, codeNameUnknown, "there is no model called %s", name)
}

// isAbsent includes the names that the store keeps for itself.
func isAbsent(err error) bool {
	return errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrUsage)
}

func (c *request) readable(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !c.grant.May(tokens.Read, name) })
}

func (c *request) modelsSpelt(name string) (found []*catalog.Model, err error) {
	if !c.grant.MaySome(tokens.Read) {
		return nil, nil
	}
	err = c.inTurn(func() error {
		names, err := c.repo.Catalog().Names(c.r.Context())
		if err == nil {
			found, err = c.models(c.readable(slices.DeleteFunc(names, func(model string) bool { return !isSpelling(name, model) })))
		}
		return err
	})
	return found, err
}

// models leaves out the names that have no versions.
func (c *request) models(names []string) (found []*catalog.Model, _ error) {
	for _, name := range names {
		if m, err := c.repo.Model(c.r.Context(), name); err == nil {
			found = append(found, m)
		} else if !isAbsent(err) {
			return nil, err
		}
	}
	return found, nil
}

// tags lists the page that the query's last and n ask for.
func (c *request) tags(string) error {
	name := strings.TrimSuffix(strings.TrimPrefix(c.r.URL.Path, Route), "/tags/list")
	query, items := c.r.URL.Query(), slices.Sorted(maps.Keys(c.model.Tags))
	first, found := slices.BinarySearch(items, query.Get("last"))
	if found {
		first++
	}
	items = items[first:]
	if query.Has("n") {
		n, err := strconv.Atoi(query.Get("n"))
		if err != nil || n < 0 {
			return refusal(http.StatusBadRequest, codeUnsupported, "n must be a number of tags")
		}
		if 0 < n && n < len(items) {
			next := url.Values{"n": {strconv.Itoa(n)}, "last": {items[n-1]}}
			c.w.Header().Set("Link", `<?`+next.Encode()+`>; rel="next"`)
		}
		items = items[:min(n, len(items))]
	}
	c.w.Header().Set("Content-Type", "application/json")
	return c.sender.Reply(c.w, c.r, func(w io.Writer) error {
		out := &jsonWriter{w: w}
		out.text(`{"name":` + marshalled(name) + `,"tags":[`)
		for _, item := range items {
			out.item(marshalled(item))
		}
		out.text("]}")
		return nil
	})
}
