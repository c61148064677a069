package sync

import (
	"context"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/store"
)

// An op is a request of one message, answered by one message.
type op[Request, Reply any] struct {
	name   string
	access access
	answer answerFunc[Request, Reply]
}

var (
	opResolve  = op[resolveRequest, offer]{"resolve", mayRead, ofStore((*storePeer).resolve)}
	opGreet    = op[greetRequest, greetReply]{"greet", mayRead, peer.greet}
	opOffer    = op[greetRequest, greetReply]{"offer", mayWrite, peer.greet} // greet, from one who means to write
	opWait     = op[waitRequest, offer]{"wait", mayRead, ofStore((*storePeer).waitIfRoom)}
	opNodes    = op[idList, blobList]{"nodes", mayRead, costing(nodesCacheCost, costing(nodesCost, answerNodes))}
	opHolds    = op[holdsRequest, holdsReply]{"holds", mayRead, costing(holdsCost, holdsInTurn)}
	opSurvey   = op[surveyRequest, surveyReply]{"survey", mayRead, costing(surveyCacheCost, costing(surveyCost, peer.survey))}
	opSketches = op[idList, blobList]{"sketches", mayRead, costing(sketchesCost, peer.sketches)}
	opMatch    = op[matchRequest, matchReply]{"match", mayRead, costing(matchCost, peer.match)}
	opDerive   = op[deriveRequest, deriveReply]{"derive", mayRead, peer.derive}
	opMeasure  = op[sendRequest, byteCounts]{"measure", mayRead, measureAdmitted}
	opCommit   = op[commitRequest, commitReply]{"commit", mayWrite, ofStore((*storePeer).commit)}
	opModels   = op[none, []store.Model]{"models", mayRead, overNames(ofStore((*storePeer).models))}
	opVersions = op[listRequest, []store.Info]{"versions", mayRead, overNames(ofStore((*storePeer).versions))}
)

// These two carry chunks: in the reply, and after the request's message.
const (
	opSend    = "send"
	opReceive = "receive"
)

// An access is what a request needs to be allowed.
type access int

const (
	mayRead access = iota
	mayWrite
)

type route struct {
	access access
	serve  func(peer, context.Context, *wire.Reader, *wire.Writer) error
}

// routable is any op.
type routable interface{ route() (string, route) }

func routes() map[string]route {
	all := map[string]route{opSend: {mayRead, serveSend}, opReceive: {mayWrite, serveReceive}}
	for _, o := range []routable{
		opResolve, opGreet, opOffer, opWait, opNodes, opHolds, opSurvey, opSketches, opMatch, opDerive, opMeasure, opCommit, opModels, opVersions,
		opVerify, opScrub, opRemove, opPrune, opGC, opUsage, opJoin, opPart, opGroups,
	} {
		name, r := o.route()
		all[name] = r
	}
	return all
}

// handler answers each request with a peer of its own.
func handler(open func(context.Context) (peer, error)) wire.Handler {
	all := routes()
	return func(ctx context.Context, name string, r *wire.Reader, w *wire.Writer) error {
		serve := all[name].serve
		if serve == nil {
			return fault.WithHint(fault.Errorf(fault.ErrTooNew, "the remote mstore does not know the request %.40q", name), "upgrade it")
		}
		p, err := open(ctx)
		if err != nil {
			return err
		}
		err = serve(p, ctx, r, w)
		if s, ok := p.(*storePeer); ok {
			return s.caretaker.hide.error(err)
		}
		return err
	}
}

func (o op[Request, Reply]) route() (string, route) {
	return o.name, route{o.access, func(p peer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := receiveOnly[Request](r)
		if err != nil {
			return err
		}
		reply, err := o.answer(p, ctx, req)
		if err != nil {
			return err
		}
		if o.access == mayWrite { // its work is done, so it must not be refused any more
			return wire.Send(w, reply)
		}
		return wire.SendLast(w, reply, budget.From(ctx))
	}}
}

// receiveOnly reads a run that has one message.
func receiveOnly[T any](r *wire.Reader) (T, error) {
	v, err := wire.ReceiveRequest[T](r)
	if err != nil {
		return v, err
	}
	return v, r.Drain()
}

func serveSend(p peer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
	req, err := receiveOnly[sendRequest](r)
	if err != nil {
		return err
	}
	if err := admitSend(ctx, p, req); err != nil {
		return err
	}
	return writeChunks(ctx, w, p.send(req))
}

func serveReceive(p peer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
	s, ok := p.(*storePeer)
	if !ok {
		return errNoStore
	}
	req, err := wire.ReceiveRequest[receiveRequest](r)
	if err != nil {
		return err
	}
	stream, err := s.admitReceive(ctx, readChunks(r))
	if err != nil {
		return err
	}
	rejected, err := s.receive(ctx, req, stream)
	if err != nil {
		return err
	}
	return wire.Send(w, rejected)
}
