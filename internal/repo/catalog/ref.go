// Package catalog keeps what a store's versions are called. Each version has a record,
// and each model a log of what was added, tagged and removed.
package catalog

import (
	"regexp"
	"strings"

	"mstore/internal/lib/fault"
)

// Latest is the tag that a bare name stands for. Only it moves without force.
const Latest = "latest"

const (
	word    = `[A-Za-z0-9_][A-Za-z0-9_.-]*`
	maxName = 120 // its folder's name then fits in 255 bytes, however it is escaped
	maxTag  = 128
)

var (
	namePattern = regexp.MustCompile(`^(` + word + `/)?` + word + `$`)
	tagPattern  = regexp.MustCompile(`^` + word + `$`)
	rootPattern = regexp.MustCompile(`^[0-9a-f]{8,64}$`)
)

// A Ref names a version. At most one of Tag and Root is set.
type Ref struct {
	Name string
	Tag  string
	Root string // the first 8 to 64 digits
}

// ParseRef reads NAME, NAME:TAG or NAME@ROOT.
func ParseRef(s string) (Ref, error) {
	if name, root, ok := strings.Cut(s, "@"); ok {
		root = strings.ToLower(root)
		if !rootPattern.MatchString(root) {
			return Ref{}, fault.Errorf(fault.ErrUsage, "%q: a root is 8 to 64 hex digits", s)
		}
		return Ref{Name: name, Root: root}, CheckName(name)
	}
	name, tag, tagged := strings.Cut(s, ":")
	if err := CheckName(name); err != nil || !tagged {
		return Ref{Name: name}, err
	}
	return Ref{Name: name, Tag: tag}, checkTag(tag)
}

// ParseTarget reads a name for something new: NAME or NAME:TAG.
func ParseTarget(s string) (Ref, error) {
	ref, err := ParseRef(s)
	if err == nil && ref.Root != "" {
		return ref, fault.Errorf(fault.ErrUsage, "%q: a root follows from content and cannot be chosen; use NAME or NAME:TAG", s)
	}
	return ref, err
}

// CheckName accepts name and org/name.
func CheckName(name string) error {
	if len(name) > maxName || !namePattern.MatchString(name) {
		return fault.Errorf(fault.ErrUsage, "%q is not a model name: use name or org/name, of up to %d letters, digits, '_', '.' and '-'", name, maxName)
	}
	return nil
}

func checkTag(tag string) error {
	if len(tag) > maxTag || !tagPattern.MatchString(tag) {
		return fault.Errorf(fault.ErrUsage, "%q is not a tag: use up to %d letters, digits, '_', '.' and '-'", tag, maxTag)
	}
	return nil
}

func (r Ref) String() string {
	switch {
	case r.Root != "":
		return r.Name + "@" + r.Root
	case r.Tag != "":
		return r.Name + ":" + r.Tag
	}
	return r.Name
}

// Tags returns what adding a version under r tags it as.
func (r Ref) Tags() []string {
	if r.Tag == "" || r.Tag == Latest {
		return []string{Latest}
	}
	return []string{Latest, r.Tag}
}

// escape turns a model name into a file name that is safe on every file system,
// including those that ignore case, reserve names or drop a final dot.
func escape(name string) string {
	var b strings.Builder
	for _, c := range "@" + name + "@" {
		switch {
		case c == '/':
			b.WriteByte('=')
		case 'A' <= c && c <= 'Z':
			b.WriteString("!" + strings.ToLower(string(c)))
		default:
			b.WriteRune(c)
		}
	}
	return b.String()
}

func unescape(file string) (name string, ok bool) {
	parts := strings.Split(strings.ReplaceAll(strings.Trim(file, "@"), "=", "/"), "!")
	for i, part := range parts {
		if i > 0 && part != "" {
			parts[i] = strings.ToUpper(part[:1]) + part[1:]
		}
	}
	name = strings.Join(parts, "")
	return name, CheckName(name) == nil && escape(name) == file
}
