// Package pickle reads Python pickles as inert data. Nothing is imported or
// called: a global is a pair of strings, and a call only records its operands.
package pickle

// Value is one of Opaque, Int, String, Global, *Seq, *Dict, *Object and
// *Persistent. Values may be shared and may form cycles, so whoever walks them
// must remember the pointers that it has seen.
type Value interface{ isValue() }

// Opaque is a value whose content is dropped: None, a float, bytes, or an
// integer beyond 64 bits.
type Opaque struct{}

// Int is an integer, or a boolean as 0 or 1.
type Int int64

// String is text, cut after maxString bytes and not checked to be UTF-8.
type String string

// Global names a class or function.
type Global struct{ Module, Name string }

// Seq is a tuple, list or set.
type Seq struct{ Items []Value }

// Dict holds its entries in the order written, repeated keys included.
type Dict struct{ Entries []Entry }

// Entry is a key and its value.
type Entry struct{ Key, Value Value }

// Object is what calling Func with Args would return, and what the pickle then
// does to it.
type Object struct {
	Func, Args Value
	State      Value // from BUILD; nil without one
	Seq              // what was appended
	Dict             // what was assigned by key
}

// Persistent refers to something outside the pickle.
type Persistent struct{ ID Value }

func (Opaque) isValue()      {}
func (Int) isValue()         {}
func (String) isValue()      {}
func (Global) isValue()      {}
func (*Seq) isValue()        {}
func (*Dict) isValue()       {}
func (*Object) isValue()     {}
func (*Persistent) isValue() {}

// Items returns the items of v if it is a *Seq, and otherwise nil.
func Items(v Value) []Value {
	if seq, ok := v.(*Seq); ok {
		return seq.Items
	}
	return nil
}
