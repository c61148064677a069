package sync

import (
	"context"
	"fmt"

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
	opResolve  = op[resolveRequest, offer]{"resolve", mayRead, (*peer).resolve}
	opGreet    = op[greetRequest, greetReply]{"greet", mayRead, (*peer).greet}
	opOffer    = op[greetRequest, greetReply]{"offer", mayWrite, (*peer).greet} // greet, from one who means to write
	opWait     = op[waitRequest, offer]{"wait", mayRead, (*peer).waitIfRoom}
	opNodes    = op[idList, blobList]{"nodes", mayRead, costing((*peer).nodesCacheCost, costing((*peer).nodesCost, (*peer).nodes))}
	opHolds    = op[holdsRequest, holdsReply]{"holds", mayRead, costing((*peer).holdsCost, (*peer).holdsInTurn)}
	opSurvey   = op[surveyRequest, surveyReply]{"survey", mayRead, costing((*peer).surveyCacheCost, costing((*peer).surveyCost, (*peer).survey))}
	opSketches = op[idList, blobList]{"sketches", mayRead, costing((*peer).sketchesCost, (*peer).sketches)}
	opMatch    = op[matchRequest, matchReply]{"match", mayRead, costing((*peer).matchCost, (*peer).match)}
	opMeasure  = op[sendRequest, byteCounts]{"measure", mayRead, (*peer).measureAdmitted}
	opCommit   = op[commitRequest, commitReply]{"commit", mayWrite, (*peer).commit}
	opModels   = op[none, []store.Model]{"models", mayRead, overNames((*peer).models)}
	opVersions = op[listRequest, []store.Info]{"versions", mayRead, overNames((*peer).versions)}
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
	serve  func(*peer, context.Context, *wire.Reader, *wire.Writer) error
}

// routed is any op.
type routed interface{ route() (string, route) }

func routes() map[string]route {
	all := map[string]route{opSend: {mayRead, (*peer).serveSend}, opReceive: {mayWrite, (*peer).serveReceive}}
	for _, o := range []routed{
		opResolve, opGreet, opOffer, opWait, opNodes, opHolds, opSurvey, opSketches, opMatch, opMeasure, opCommit, opModels, opVersions,
		opVerify, opScrub, opRemove, opPrune, opGC, opUsage,
	} {
		name, r := o.route()
		all[name] = r
	}
	return all
}

// handler answers each request with a peer of its own.
func handler(open func(context.Context) (*peer, error)) wire.Handler {
	all := routes()
	return func(ctx context.Context, name string, r *wire.Reader, w *wire.Writer) error {
		serve := all[name].serve
		if serve == nil {
			return fault.WithHint(fmt.Errorf("the remote mstore does not know the request %.40q", name), "upgrade it")
		}
		p, err := open(ctx)
		if err != nil {
			return err
		}
		return p.concealError(serve(p, ctx, r, w))
	}
}

func (o op[Request, Reply]) route() (string, route) {
	return o.name, route{o.access, func(p *peer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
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

func (p *peer) serveSend(ctx context.Context, r *wire.Reader, w *wire.Writer) error {
	req, err := receiveOnly[sendRequest](r)
	if err != nil {
		return err
	}
	if err := p.admitSend(ctx, req); err != nil {
		return err
	}
	return writeChunks(ctx, w, p.send(req))
}

func (p *peer) serveReceive(ctx context.Context, r *wire.Reader, w *wire.Writer) error {
	req, err := wire.ReceiveRequest[receiveRequest](r)
	if err != nil {
		return err
	}
	stream, err := p.admitReceive(ctx, readChunks(r))
	if err != nil {
		return err
	}
	rejected, err := p.receive(ctx, req, stream)
	if err != nil {
		return err
	}
	return wire.Send(w, rejected)
}
