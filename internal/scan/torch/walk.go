package torch

import (
	"fmt"
	"strconv"
	"strings"

	"mstore/internal/scan/pickle"
)

// walker finds the views in a pickle and names each by the keys that lead to
// it. It enters every container once, by the first path, so that cycles and
// sharing cost nothing; a tensor gets a name from every container that holds it.
type walker struct {
	file  *builder
	path  []string
	seen  map[pickle.Value]bool
	views []view
	err   error
}

// findViews walks root. The names start with prefix, unless that is empty.
func (b *builder) findViews(root pickle.Value, prefix string) ([]view, error) {
	w := walker{file: b, seen: make(map[pickle.Value]bool)}
	if prefix != "" {
		w.path = []string{prefix}
	}
	w.walk(root, 0)
	return w.views, w.err
}

func (w *walker) walk(v pickle.Value, depth int) {
	if w.err != nil {
		return
	}
	switch v := v.(type) {
	case *pickle.Persistent:
		if ref, ok := parseStorageRef(v); ok {
			w.add(view{key: ref.key, dtype: ref.dtype})
		}
	case *pickle.Seq:
		if w.enter(v, depth) {
			w.items(v.Items, depth)
		}
	case *pickle.Dict:
		if w.enter(v, depth) {
			w.entries(v.Entries, depth)
		}
	case *pickle.Object:
		if tensor, ok := asTensor(v); ok {
			w.add(tensor)
		} else if w.enter(v, depth) {
			w.object(v, depth)
		}
	}
}

func (w *walker) enter(container pickle.Value, depth int) bool {
	if w.seen[container] {
		return false
	}
	if depth >= maxDepth {
		w.err = fmt.Errorf("the pickle nests over %d deep", maxDepth)
		return false
	}
	w.seen[container] = true
	return true
}

func (w *walker) child(label string, v pickle.Value, depth int) {
	w.path = append(w.path, label)
	w.walk(v, depth+1)
	w.path = w.path[:len(w.path)-1]
}

func (w *walker) items(items []pickle.Value, depth int) {
	for i, item := range items {
		w.child(strconv.Itoa(i), item, depth)
	}
}

func (w *walker) entries(entries []pickle.Entry, depth int) {
	for i, e := range entries {
		switch key := e.Key.(type) {
		case pickle.String:
			if key == "_modules" || key == "_parameters" || key == "_buffers" {
				w.walk(e.Value, depth+1) // so that a pickled module has its state_dict's names
			} else {
				w.child(string(key), e.Value, depth)
			}
		case pickle.Int:
			w.child(strconv.FormatInt(int64(key), 10), e.Value, depth)
		default:
			w.child(strconv.Itoa(i), e.Value, depth)
		}
	}
}

func (w *walker) object(o *pickle.Object, depth int) {
	args := pickle.Items(o.Args)
	if o.Func == (pickle.Global{Module: "collections", Name: "OrderedDict"}) && len(args) == 1 {
		// Python 2 passes the entries as a list of pairs.
		list, ok := args[0].(*pickle.Seq)
		if ok && w.enter(list, depth) {
			w.entries(pairs(list.Items), depth)
		}
	} else {
		w.walk(o.Args, depth+1)
	}
	w.items(o.Items, depth)
	w.entries(o.Entries, depth)
	w.walk(o.State, depth+1)
}

func pairs(items []pickle.Value) []pickle.Entry {
	var entries []pickle.Entry
	for _, item := range items {
		if pair := pickle.Items(item); len(pair) == 2 {
			entries = append(entries, pickle.Entry{Key: pair[0], Value: pair[1]})
		}
	}
	return entries
}

// asTensor sees through parameters, tensor subclasses and tensors saved from a TPU, to a view.
func asTensor(o *pickle.Object) (view, bool) {
	const maxWrappers = 8
	function, args := o.Func, pickle.Items(o.Args)
	for range maxWrappers {
		g, _ := function.(pickle.Global)
		if g.Module != "torch._utils" && g.Module != "torch._tensor" && g.Module != "torch.tensor" || len(args) < 3 {
			break
		}
		switch g.Name {
		case "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3":
			return parseView(g.Name, args)
		case "_rebuild_from_type", "_rebuild_from_type_v2":
			function, args = args[0], pickle.Items(args[2])
		case "_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor":
			inner, ok := args[0].(*pickle.Object)
			if !ok {
				return view{}, false
			}
			function, args = inner.Func, pickle.Items(inner.Args)
		default:
			return view{}, false
		}
	}
	return view{}, false
}

func (w *walker) add(v view) {
	v.name = "tensor"
	if len(w.path) > 0 {
		v.name = strings.Join(w.path, ".")
	}
	w.views = append(w.views, v)
	w.err = w.file.count(v.name, v.shape)
}
