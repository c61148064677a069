package sync

import (
	"context"
	"errors"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/group"
	"mstore/internal/serve/tokens"
)

// rules says what a Server asks of a token, for each request. A request that is not
// here is refused to all tokens but those that may do everything.
//
// A handler finds the token's name and scopes with [tokens.From]. For a token that may not read
// every model, a storePeer's source and copies hide the others' objects, but its repo and store do not.
var rules = map[string]rule{
	"resolve":  onModel(tokens.Read, func(r resolveRequest) string { return r.Ref }),
	"wait":     onModel(tokens.Read, func(r waitRequest) string { return r.Ref }),
	"greet":    onModel(tokens.Read, func(r greetRequest) string { return r.Name }),
	"versions": onModel(tokens.Read, func(r listRequest) string { return r.Name }),
	"verify":   onModel(tokens.Read, func(r verifyRequest) string { return r.Ref }),
	"offer":    onModel(tokens.Write, func(r greetRequest) string { return r.Name }),
	"commit":   onModel(tokens.Write, func(r commitRequest) string { return r.Offer.Name }),
	"join":     onModel(tokens.Write, func(r partName) string { return r.Ref }),
	"part":     onModel(tokens.Write, func(r partRequest) string { return r.Part.Ref }),
	"scrub":    onModel(tokens.Write, func(r verifyRequest) string { return r.Ref }),
	"prune":    onModel(tokens.Delete, func(r pruneRequest) string { return r.Name }),
	"remove":   onModels(tokens.Delete, func(r removeRequest) []string { return r.Refs }),

	"log":           onModel(tokens.Read, func(r listRequest) string { return r.Name }),
	"label":         onModel(tokens.Write, func(r labelRequest) string { return r.Ref }),
	"protect":       onModel(tokens.Write, func(r resolveRequest) string { return r.Ref }),
	"unprotect":     onModel(tokens.Delete, func(r resolveRequest) string { return r.Ref }),
	"prune-by-glob": onModel(tokens.Delete, func(r pruneRequest) string { return r.Name }),
	"tag": both(
		onModel(tokens.Write, func(r tagRequest) string { return r.NewRef }),
		onModel(tokens.Read, func(r tagRequest) string { return r.Ref })),
	"move": both(
		onModel(tokens.Write, func(r moveRequest) string { return r.NewName }),
		onModel(tokens.Delete, func(r moveRequest) string { return r.Name })),
	"undo": both( // it adds versions, and may also remove some and move tags
		onModel(tokens.Write, func(r undoRequest) string { return r.Name }),
		onModel(tokens.Delete, func(r undoRequest) string { return r.Name })),

	"parity":          onWholeStore(tokens.Read),
	"parity-on":       onWholeStore(tokens.Write),
	"parity-off":      onWholeStore(tokens.Delete),
	"gc-keep-removed": onWholeStore(tokens.Delete),
	"gc-thorough":     onWholeStore(tokens.Delete),
	"upgrade":         both(onWholeStore(tokens.Write), onWholeStore(tokens.Delete)), // there is no way back

	"heads":   withinScope(tokens.Read),
	"listing": onModel(tokens.Read, func(r listingRequest) string { return r.Name }),
	"mirror":  onModel(tokens.Write, func(r mirrorRequest) string { return r.Name }), // its handler asks more of one that removes

	"models":   withinScope(tokens.Read),
	"groups":   withinScope(tokens.Read),
	"nodes":    withinScope(tokens.Read),
	"holds":    withinScope(tokens.Read),
	"survey":   withinScope(tokens.Read),
	"sketches": withinScope(tokens.Read),
	"match":    withinScope(tokens.Read),
	"derive":   withinScope(tokens.Read),
	"measure":  withinScope(tokens.Read),
	"send":     withinScope(tokens.Read),
	"receive":  withinScope(tokens.Write),

	"usage": onWholeStore(tokens.Read), // what one model takes depends on the others
	"gc":    onWholeStore(tokens.Delete),
}

// A rule is what a request needs.
type rule struct {
	right      tokens.Right
	wholeStore bool                       // the right must hold for every name
	refs       func(request any) []string // or else for the models of these, if set
	also       *rule                      // that must hold too, if set
}

// both is for a request that needs two rights. The first is the one that a Server checks before it reads the request.
func both(first, second rule) rule {
	first.also = &second
	return first
}

// need returns what a Server checks before it reads the request.
func (r rule) need() tokens.Need { return tokens.Need{Right: r.right, OnSome: !r.wholeStore} }

// onModel is for a request about the model of one ref, or about the whole store if that
// is empty. Its reply must tell nothing of other models, such as which are its bases.
func onModel[Request any](right tokens.Right, ref func(Request) string) rule {
	return onModels(right, func(r Request) []string { return []string{ref(r)} })
}

// onModels is [onModel] for several refs.
func onModels[Request any](right tokens.Right, refs func(Request) []string) rule {
	return rule{right: right, refs: func(r any) []string { return refs(r.(Request)) }}
}

// withinScope is for a request whose handler itself keeps to the token's scopes.
func withinScope(right tokens.Right) rule { return rule{right: right} }

// onWholeStore is for a request that tells of all models, or changes them.
func onWholeStore(right tokens.Right) rule { return rule{right: right, wholeStore: true} }

// ruleOf returns the strictest rule for a request that has none.
func ruleOf(name string) rule {
	if r, classified := rules[name]; classified {
		return r
	}
	return onWholeStore(tokens.Delete)
}

// checkClassified refuses a request that has no rule, unless the token may do everything.
func checkClassified(ctx context.Context, name string) error {
	grant := tokens.From(ctx)
	if _, classified := rules[name]; classified || grant.MayAll(tokens.Write) && grant.MayAll(tokens.Delete) {
		return nil
	}
	return grant.Refusal(tokens.Write, "and delete every model, which this request needs")
}

// authorize checks what only a request's message tells. The Server has checked the rest of its rule.
func authorize(ctx context.Context, name string, request any) error {
	grant, r := tokens.From(ctx), ruleOf(name)
	if err := r.checkModels(grant, request); err != nil || r.also == nil {
		return err
	}
	if r.also.wholeStore && !grant.MayAll(r.also.right) {
		return grant.Refusal(r.also.right, "every model, which this request needs")
	}
	return r.also.checkModels(grant, request)
}

// checkModels refuses a request that names a model for which the rule's right does not hold.
func (r rule) checkModels(grant *tokens.Grant, request any) error {
	if r.refs == nil || grant.MayAll(r.right) {
		return nil
	}
	for _, text := range r.refs(request) {
		if text == "" {
			return grant.Refusal(r.right, "every model, which this request needs unless it names one")
		}
		ref, err := catalog.ParseRef(text)
		if err != nil {
			return err
		}
		if err := grant.Check(r.right, ref.Name); err != nil {
			return err
		}
	}
	return nil
}

// withForce runs do, which may move a model's tags if it is told to force. Only a token that may
// delete there has that force. Any other is refused only if a tag is in the way.
func withForce(ctx context.Context, model string, force bool, do func(force bool) error) error {
	grant := tokens.From(ctx)
	if !force || grant.May(tokens.Delete, model) {
		return do(force)
	}
	err := do(false)
	if errors.Is(err, fault.ErrConflict) {
		return errForceNeedsDelete(grant, model)
	}
	return err
}

// checkPartForce refuses a part that would force a tag. That happens when its group is complete, so it cannot be tried first.
func checkPartForce(ctx context.Context, defined group.Definition, force bool) error {
	grant := tokens.From(ctx)
	ref, err := catalog.ParseTarget(defined.Ref)
	if err != nil || !force || ref.Tag == "" || grant.May(tokens.Delete, ref.Name) {
		return err
	}
	return errForceNeedsDelete(grant, ref.Name)
}

func errForceNeedsDelete(grant *tokens.Grant, model string) error {
	return grant.Refusal(tokens.Delete, "from "+model+", so it cannot move a tag by force")
}
