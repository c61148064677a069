package sync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// copyVersion moves one version, and has the mirror list it in its place with its tags.
func (m *mirror) copyVersion(ctx context.Context, v lackingVersion) error {
	name := v.model.name
	lasting := slices.DeleteFunc(slices.Clone(v.Tags), func(tag string) bool { return tag == catalog.Latest })
	ref := catalog.RefAmong(name, v.Root, lasting).String()
	report, err := m.transfer(ctx, v)
	if errors.Is(err, fault.ErrCorrupt) {
		_, gone := m.from.resolve(ctx, name+"@"+v.Root.String())
		if errors.Is(gone, fault.ErrNotFound) { // it has been removed, and gc has taken its data
			v.model.stale = true
			return nil
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", ref, err)
	}
	report.Notes, report.SuggestedBase, report.CreatesStore = nil, "", false // advice on bases is of no use here
	m.done.Add(report)
	m.done.Versions = append(m.done.Versions, MirroredVersion{ref, report})
	if m.Copied != nil {
		m.Copied(MirroredVersion{ref, report})
	}
	return nil
}

func (m *mirror) transfer(ctx context.Context, v lackingVersion) (*Report, error) {
	since := m.to.usage()
	if err := m.relay.load(ctx, v.Root); err != nil {
		return nil, err
	}
	t := &transfer{
		from: endpoint{local: m.relay}, to: m.to.endpoint(), sink: mirrorSink{m.to.endpoint(), m, v},
		offer: offer{Root: v.Root, Name: v.model.name, Size: v.Size}, hint: v.previous,
	}
	return t.report(ctx, m.to.usage, since, Options{Progress: m.Progress})
}

// A mirrorSink is a store that lists a version as the source does, and not as its newest.
type mirrorSink struct {
	endpoint
	mirror  *mirror
	version lackingVersion
}

func (s mirrorSink) commit(ctx context.Context, req commitRequest) (commitReply, error) {
	v := s.version
	one := listing{Versions: []listedVersion{v.listedVersion}, Numbered: v.model.listing.Numbered}
	reply, err := opMirror.ask(ctx, s.endpoint, mirrorRequest{Name: v.model.name, Listing: one, Root: v.Root, Nodes: req.Nodes})
	s.mirror.record(v.model.name, reply)
	return reply.Commit, err
}

// receive ends the receiver's request in good order if the sender fails. A broken link on
// that side would otherwise pass for the receiver's own, whose last word is then awaited in vain.
func (s mirrorSink) receive(ctx context.Context, root merkle.ID, streams []chunkStream) ([]merkle.ID, error) {
	sendErrs, guarded := make([]error, len(streams)), make([]chunkStream, len(streams))
	for i, stream := range streams {
		guarded[i] = func(ctx context.Context, emit func(*dataFrame) error) (emitErr error) {
			sendErrs[i] = stream(ctx, func(c *dataFrame) error {
				emitErr = emit(c)
				return emitErr
			})
			return emitErr
		}
	}
	rejected, err := s.endpoint.receive(ctx, root, guarded)
	if err != nil {
		return nil, err
	}
	return rejected, cmp.Or(sendErrs...)
}
