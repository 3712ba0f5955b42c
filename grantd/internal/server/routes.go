package server

import "github.com/grantfs/grantfs/grantd/internal/hints"

// A handler answers a call, or returns the error to answer it with.
type handler func(*call) error

// routes maps each route in openapi.yaml to its handler.
func (s *Server) routes() map[string]handler {
	grants := &grantAPI{grants: s.grants, guard: s.Guard, ledger: s.Ledger, log: s.Log}
	requests := &requestAPI{
		captures: s.captures, draining: s.draining, ledger: s.Ledger, minter: s.minter, policy: s.Policy,
	}
	starter := &runStarter{
		captures: s.captures, commits: s.Gate.Commits, forks: s.Gate.Forks, grants: s.grants, keys: s.keys, ledger: s.Ledger,
		log: s.Log, reindex: s.Gate.Reindex, review: s.Gate.Review, runs: s.runs, sessions: s.sessions, storeID: s.Store,
	}
	runs := &runAPI{commits: s.Gate.Commits, ledger: s.Ledger, log: s.Log, records: s.Gate.Records, runs: s.runs}
	review := &reviewAPI{ledger: s.Ledger, review: s.Gate.Review, runs: s.runs}
	forks := &forkAPI{ledger: s.Ledger, review: s.Gate.Review}
	files := &fileAPI{commits: s.Gate.Commits, objects: s.Gate.Objects, view: s.Gate.View}
	workspace := &workspaceAPI{
		access: s.Gate.Access, commits: s.Gate.Commits, grants: s.grants, ledger: s.Ledger,
		reindex: s.Gate.Reindex, runs: s.runs, search: s.Gate.Search, view: s.Gate.View,
	}
	broker := &brokerAPI{log: s.Log, services: s.Services}
	secrets := &secretAPI{broker: s.Broker, ledger: s.Ledger}
	notices := &watchAPI{draining: s.draining, ledger: s.Ledger, runs: s.runs}
	diagnosis := &diagnosisAPI{builtin: s.Builtin, ledger: s.Ledger, log: s.Log, objects: s.Gate.Objects}

	// Who may make a call: any known caller, the one who started the run, or that one while the run's grant is live.
	known := s.identified
	asRun := func(next runHandler) handler { return known(s.runs.asRun(next)) }
	live := func(next runHandler) handler { return asRun(s.grants.inForce(next)) }
	inWorkspace := func(next runHandler) handler { return known(workspace.inWorkspace(bounded(next))) }
	sessions, presented := s.sessions.sessionAPI, s.sessions.credentials.presented

	return map[string]handler{
		"GET /v1/openapi.yaml": describe,
		"GET /v1/keys":         s.keys.show,
		"POST /v1/keys/rotate": known(s.keys.rotate),
		"POST /v1/diagnose":    known(withJSON(diagnosis.diagnose)),

		"GET /v1/updates": known(s.updates.follow),

		"POST /v1/grants":              known(withJSON(s.minter.mint)),
		"GET /v1/grants":               known(grants.list),
		"POST /v1/grants/delegate":     known(withJSON(s.minter.delegate)),
		"POST /v1/grants/status":       known(grants.status),
		"GET /v1/grants/{ref}":         known(grants.show),
		"POST /v1/grants/{ref}/revoke": known(grants.revoke),
		"POST /v1/grants/{ref}/extend": known(withJSON(s.minter.extend)),

		"POST /v1/console/link":           known(withJSON(s.consoleLink)),
		"POST /v1/credentials":            known(withJSON(sessions.credentials.issue)),
		"POST /v1/sessions":               presented(unlimited(withJSON(sessions.create))),
		"GET /v1/sessions":                presented(unlimited(sessions.list)),
		"GET /v1/sessions/{ref}":          presented(onSession(sessions, sessions.show)),
		"POST /v1/sessions/{ref}/resume":  presented(onSession(sessions, sessions.resume)),
		"POST /v1/sessions/{ref}/timeout": presented(onSession(sessions, sessions.setTimeout)),
		"POST /v1/sessions/{ref}/abandon": presented(onSession(sessions, sessions.abandon)),
		"POST /v1/sessions/{ref}/end":     presented(onSession(sessions, sessions.end)),
		"PUT /v1/runs/{run}/archive":      live(notReplaying(s.sessions.keepArchive)),
		"GET /v1/runs/{run}/archive":      live(s.sessions.showArchive),

		"GET /v1/secrets":         known(secrets.list),
		"POST /v1/secrets":        known(withJSON(secrets.set)),
		"POST /v1/secrets/remove": known(withJSON(secrets.remove)),

		"GET /v1/requests":                known(requests.list),
		"POST /v1/requests/{ref}/approve": known(withJSON(requests.approve)),
		"POST /v1/requests/{ref}/deny":    known(withJSON(requests.deny)),

		"POST /v1/runs":              known(withJSON(starter.startRun)),
		"GET /v1/runs":               known(runs.list),
		"GET /v1/runs/{run}":         known(runs.show),
		"GET /v1/runs/{run}/events":  known(runs.events),
		"GET /v1/runs/{run}/receipt": known(s.sealer.show),
		"GET /v1/runs/{run}/private": known(runs.showPrivate),
		"GET /v1/runs/{run}/output":  known(s.output.show),
		"POST /v1/runs/{run}/remove": known(withJSON(s.remover.remove)),
		"POST /v1/runs/refused":      known(withJSON(starter.refuseStart)),

		// A node can finish a run even after its grant has ended.
		"POST /v1/runs/{run}/commit": asRun(s.grants.confirmed(bounded(files.commit))),
		"PUT /v1/runs/{run}/private": asRun(notReplaying(runs.keepPrivate)),
		"POST /v1/runs/{run}/events": asRun(runs.report),
		"POST /v1/runs/{run}/output": asRun(s.output.keep),
		"POST /v1/runs/{run}/finish": asRun(runs.finish),
		"GET /v1/runs/{run}/watch":   asRun(notices.watch),

		"POST /v1/runs/{run}/list":     live(bounded(streamed(s.Gate.View.List))),
		"POST /v1/runs/{run}/search":   live(bounded(streamed(s.Gate.Search.Search))),
		"POST /v1/runs/{run}/reindex":  live(bounded(streamed(s.Gate.Reindex.Reindex))),
		"POST /v1/runs/{run}/stat":     live(bounded(files.stat)),
		"POST /v1/runs/{run}/read":     live(bounded(files.read)),
		"POST /v1/runs/{run}/hints":    live(bounded(findHints(hints.NewFinder(s.Ledger)))),
		"POST /v1/runs/{run}/reach":    live(files.reach),
		"POST /v1/runs/{run}/authors":  live(runs.authors),
		"POST /v1/runs/{run}/usage":    live(files.usage),
		"POST /v1/runs/{run}/pin":      live(bounded(files.pin)),
		"POST /v1/runs/{run}/held":     live(review.onHeld(s.Gate.Review.Held)),
		"POST /v1/runs/{run}/apply":    live(notReplaying(review.onHeld(s.Gate.Review.Apply))),
		"POST /v1/runs/{run}/discard":  live(notReplaying(review.onHeld(s.Gate.Review.Discard))),
		"GET /v1/runs/{run}/grant":     live(grants.showOwn),
		"GET /v1/runs/{run}/token":     live(token),
		"POST /v1/runs/{run}/delegate": live(notReplaying(s.minter.delegateAsRun)),
		"POST /v1/runs/{run}/ask":      live(notReplaying(requests.ask)),

		"POST /v1/runs/{run}/environment":           live(unfinished(broker.environment)),
		"POST /v1/runs/{run}/secrets/{name}":        live(unfinished(secrets.get)),
		"/v1/runs/{run}/broker/{service}/{path...}": broker.withServiceErrors(live(unfinished(broker.forward))),

		"POST /v1/runs/{run}/published": live(review.published),
		"POST /v1/runs/{run}/undo":      live(notReplaying(review.undo)),
		"POST /v1/runs/{run}/compare":   live(review.compare),

		"POST /v1/runs/{run}/forks":         live(forks.list),
		"POST /v1/runs/{run}/forks/changes": live(forks.changes),
		"POST /v1/runs/{run}/forks/merge":   live(notReplaying(forks.merge)),
		"POST /v1/runs/{run}/forks/remove":  live(notReplaying(forks.remove)),

		"GET /v1/workspace/list":                inWorkspace(workspace.listFiles),
		"GET /v1/workspace/search":              inWorkspace(workspace.searchFiles),
		"GET /v1/workspace/files/{path...}":     inWorkspace(workspace.getFile),
		"PUT /v1/workspace/files/{path...}":     inWorkspace(workspace.putFile),
		"DELETE /v1/workspace/files/{path...}":  inWorkspace(workspace.deleteFile),
		"GET /v1/workspace/artifacts":           inWorkspace(workspace.listArtifacts),
		"GET /v1/workspace/artifacts/{name...}": inWorkspace(workspace.getArtifact),
		"PUT /v1/workspace/artifacts/{name...}": inWorkspace(workspace.putArtifact),
	}
}
