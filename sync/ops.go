package sync

import (
	"context"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
	"mstore/internal/net/wire"
	"mstore/internal/serve/tokens"
	"mstore/store"
)

// An op is a request of one message, answered by one message. [rules] says who may make it.
type op[Request, Reply any] struct {
	name   string
	answer answerFunc[Request, Reply]
}

var (
	opResolve  = op[resolveRequest, offer]{"resolve", resolveCached(ofStore((*storePeer).resolve))}
	opGreet    = op[greetRequest, greetReply]{"greet", peer.greet}
	opOffer    = op[greetRequest, greetReply]{"offer", offerCached(peer.greet)} // greet, from one who means to write
	opWait     = op[waitRequest, offer]{"wait", waitCached(ofStore((*storePeer).waitIfRoom))}
	opNodes    = op[idList, blobList]{"nodes", costing(nodesCacheCost, costing(nodesCost, answerNodes))}
	opHolds    = op[holdsRequest, holdsReply]{"holds", costing(holdsCost, holdsInTurn)}
	opSurvey   = op[surveyRequest, surveyReply]{"survey", costing(surveyCacheCost, costing(surveyCost, peer.survey))}
	opSketches = op[idList, blobList]{"sketches", costing(sketchesCost, peer.sketches)}
	opMatch    = op[matchRequest, matchReply]{"match", costing(matchCost, peer.match)}
	opDerive   = op[deriveRequest, deriveReply]{"derive", peer.derive}
	opMeasure  = op[sendRequest, byteCounts]{"measure", measureAdmitted}
	opCommit   = op[commitRequest, commitReply]{"commit", commitCached(ofStore((*storePeer).commit))}
	opModels   = op[none, []store.Model]{"models", modelsCached(overNames(ofStore((*storePeer).models)))}
	opVersions = op[listRequest, []store.Info]{"versions", versionsCached(overNames(ofStore((*storePeer).versions)))}
)

// These two carry chunks: in the reply, and after the request's message.
const (
	opSend    = "send"
	opReceive = "receive"
)

// A route reads one kind of request, and answers it.
type route func(peer, context.Context, *wire.Reader, *wire.Writer) error

// routable is any op.
type routable interface{ route() (string, route) }

func routes() map[string]route {
	all := map[string]route{opSend: serveSend, opReceive: serveReceive}
	for _, o := range []routable{
		opLog, opTag, opLabel, opMove, opProtect, opUnprotect, opUndo, opPruneByGlob, opGCKeepRemoved, opParity, opParityOn, opParityOff, opUpgrade,
		opResolve, opGreet, opOffer, opWait, opNodes, opHolds, opSurvey, opSketches, opMatch, opDerive, opMeasure, opCommit, opModels, opVersions,
		opHeads, opListing, opMirror,
		opVerify, opScrub, opRemove, opPrune, opGC, opGCThorough, opUsage, opJoin, opPart, opGroups,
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
		serve := all[name]
		if serve == nil {
			return fault.WithHint(fault.Errorf(fault.ErrTooNew, "the remote mstore does not know the request %.40q", name), "upgrade it")
		}
		if err := checkClassified(ctx, name); err != nil {
			return err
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
	return o.name, func(p peer, ctx context.Context, r *wire.Reader, w *wire.Writer) error {
		req, err := receiveOnly[Request](r)
		if err != nil {
			return err
		}
		if err := authorize(ctx, o.name, req); err != nil {
			return err
		}
		reply, err := o.answer(p, ctx, req)
		if err != nil {
			return err
		}
		if ruleOf(o.name).right != tokens.Read { // its work is done, so it must not be refused any more
			return wire.Send(w, reply)
		}
		return wire.SendLast(w, reply, budget.From(ctx))
	}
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
	if s, ok := p.(*storePeer); ok && s.served {
		return s.sender.(*encoder).serve(ctx, req, w)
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
