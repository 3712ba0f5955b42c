openapi: 3.0.3
info:
  title: grantd
  version: "1"
  description: >
    The API of grantfs's authority, on a unix socket (where the kernel identifies the caller) and over TLS (where a
    bearer credential does). A streamed reply is one JSON value a line; its last line has `end` or `error`.
security: [{}, {bearer: []}]

paths:
  /v1/openapi.yaml:
    get:
      summary: This description. Needs no credential.
      responses:
        "200": {description: OpenAPI 3, content: {application/yaml: {}}}

  /v1/keys:
    get:
      summary: The keys with which grants verify; the first signs. Needs no credential.
      responses: &keys
        "200": {description: A JWKS, content: {application/json: {schema: {$ref: "#/components/schemas/KeySet"}}}}
        default: &error {$ref: "#/components/responses/Error"}
  /v1/keys/rotate:
    post:
      summary: Sign with a new key from now on. Earlier keys go on verifying.
      responses: *keys
  /v1/diagnose:
    post:
      summary: Tell grantd's version and time. For an administrator who names a workspace, also probe the store there.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/DiagnoseRequest"}}}}
      responses:
        "200": {description: What was found, content: {application/json: {schema: {$ref: "#/components/schemas/Diagnosis"}}}}
        default: *error

  /v1/updates:
    get:
      summary: Stream what happens to the requests, runs and grants that the caller may see, with a heartbeat each second.
      parameters:
        - {name: after, in: query, description: The last `seq` received; from now if absent., schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: Updates, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/UpdateLine"}}}}
        default: *error
  /v1/console/link:
    post:
      summary: Make a link that signs one browser in to the console as the caller.
      responses:
        "200": {description: The link, content: {application/json: {schema: {$ref: "#/components/schemas/ConsoleLink"}}}}
        default: *error

  /v1/grants:
    post:
      summary: Mint a grant in the caller's name.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MintRequest"}}}}
      responses: &minted
        "200": {description: A token, content: {application/json: {schema: {$ref: "#/components/schemas/Minted"}}}}
        default: *error
    get:
      summary: List the live grants that the caller may see, newest first.
      parameters:
        - &all {name: all, in: query, description: Include those that have ended., schema: {type: boolean}}
        - &limit {name: limit, in: query, description: 1000 if absent or 0., schema: {type: integer, minimum: 0, maximum: 100000}}
      responses:
        "200":
          description: Grants
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Grant"}}}}
        default: *error
  /v1/grants/delegate:
    post:
      summary: Make a child of a grant whose audience the caller is.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/DelegateRequest"}}}}
      responses: *minted
  /v1/grants/status:
    post:
      summary: Say what has become of a token. Any caller who holds it may ask.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/StatusRequest"}}}}
      responses: &grant
        "200": {description: The grant, content: {application/json: {schema: {$ref: "#/components/schemas/Grant"}}}}
        default: *error
  /v1/grants/{ref}:
    parameters: &ref
      - {name: ref, in: path, required: true, description: An id or the start of one., schema: {type: string}}
    get:
      summary: Show a grant.
      responses: *grant
  /v1/grants/{ref}/revoke:
    parameters: *ref
    post:
      summary: End a grant and all its descendants.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RevokeRequest"}}}}
      responses: *grant
  /v1/grants/{ref}/extend:
    parameters: *ref
    post:
      summary: Make a live grant last longer. Its earlier tokens stand for the new one.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ExtendRequest"}}}}
      responses: *minted

  /v1/credentials:
    post:
      summary: Get a credential that stands for the caller in calls about sessions, and nowhere else.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/CredentialRequest"}}}}
      responses:
        "200": {description: A credential, content: {application/json: {schema: {$ref: "#/components/schemas/Credential"}}}}
        default: *error
  /v1/sessions:
    description: The sandbox service makes these calls. Even on the socket, only the bearer credential identifies the caller.
    post:
      summary: Record a session that is about to start, within the caller's grant or ceiling.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewSession"}}}}
      responses: &launch
        "200": {description: What to start, content: {application/json: {schema: {$ref: "#/components/schemas/Launch"}}}}
        default: *error
    get:
      summary: List the caller's sessions that have not ended, newest first.
      parameters: [{name: snapshots, in: query, description: List snapshots instead., schema: {type: boolean}}]
      responses:
        "200":
          description: Sessions
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Session"}}}}
        default: *error
  /v1/sessions/{ref}:
    parameters: &session
      - {name: ref, in: path, required: true, description: "A name, an id or the start of one, or a run.", schema: {type: string}}
    get:
      summary: Show a session or a snapshot.
      responses: &sessionRecord
        "200": {description: The session, content: {application/json: {schema: {$ref: "#/components/schemas/Session"}}}}
        default: *error
  /v1/sessions/{ref}/resume:
    parameters: *session
    post:
      summary: Mark a paused session as starting. For any other, the reply has no token.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ResumeRequest"}}}}
      responses: *launch
  /v1/sessions/{ref}/timeout:
    parameters: *session
    post:
      summary: Record a new deadline.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/TimeoutRequest"}}}}
      responses: *sessionRecord
  /v1/sessions/{ref}/abandon:
    parameters: *session
    post:
      summary: Take back a start that failed.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/AbandonRequest"}}}}
      responses: &recorded
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: *error
  /v1/sessions/{ref}/end:
    parameters: *session
    post:
      summary: End a session or a snapshot, and delete its stored files. It stops no sandbox.
      responses: *recorded

  /v1/secrets:
    get:
      summary: List the caller's secrets, or everyone's for an auditor, without their values.
      responses:
        "200":
          description: Secrets
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Secret"}}}}
        default: *error
    post:
      summary: Create or replace a secret.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SetSecretRequest"}}}}
      responses:
        "200": {description: The secret, content: {application/json: {schema: {$ref: "#/components/schemas/Secret"}}}}
        default: *error
  /v1/secrets/remove:
    post:
      summary: Remove a secret.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SecretRef"}}}}
      responses:
        "200": {description: What was removed, content: {application/json: {schema: {$ref: "#/components/schemas/SecretRef"}}}}
        default: *error

  /v1/requests:
    get:
      summary: List the pending scope requests that the caller may see, newest first.
      parameters: [*all, *limit]
      responses:
        "200":
          description: Scope requests
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/ScopeRequest"}}}}
        default: *error
  /v1/requests/{ref}/approve:
    parameters: *ref
    post:
      summary: Widen a grant as its agent asked.
      requestBody: &decision {content: {application/json: {schema: {$ref: "#/components/schemas/Decision"}}}}
      responses: &request
        "200": {description: The request, content: {application/json: {schema: {$ref: "#/components/schemas/ScopeRequest"}}}}
        default: *error
  /v1/requests/{ref}/deny:
    parameters: *ref
    post:
      summary: Refuse a scope request.
      requestBody: *decision
      responses: *request

  /v1/runs:
    post:
      summary: Present a grant and start a run. Repeating it under the same id is harmless.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/StartRequest"}}}}
      responses:
        "200": {description: The run has started, content: {application/json: {schema: {$ref: "#/components/schemas/Started"}}}}
        default: *error
    get:
      summary: List the runs that the caller may see, newest first.
      parameters:
        - {name: text, in: query, description: "Up to 8 words, each of which is in the run's id, agent, user, workspace or RunInfo.", schema: {type: string}}
        - {name: notable, in: query, description: Leave out the commands that wrote nothing., schema: {type: boolean}}
        - {name: path, in: query, description: A file that the run changed or a directory above one., schema: {type: string}}
        - {name: grant, in: query, description: The start of the id of the run's grant or of an ancestor., schema: {type: string}}
        - {name: agent, in: query, schema: {type: string}}
        - {name: user, in: query, schema: {type: string}}
        - {name: node, in: query, schema: {type: string}}
        - {name: pod, in: query, schema: {type: string}}
        - {name: container, in: query, schema: {type: string}}
        - {name: state, in: query, description: Refused starts are listed only for `refused`., schema: {type: string}}
        - {name: review, in: query, description: "`held` lists the runs that wait for review.", schema: {type: string}}
        - {name: since, in: query, schema: {type: string, format: date-time}}
        - {name: until, in: query, schema: {type: string, format: date-time}}
        - *limit
      responses:
        "200":
          description: Runs
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Run"}}}}
        default: *error
  /v1/runs/{run}:
    parameters: &run
      - name: run
        in: path
        required: true
        description: >
          The id of a run that the caller started. To show a run or read its events: any that the caller may see, by
          its id, the start of that, or `last`.
        schema: {type: string}
    get:
      summary: Show a run.
      responses:
        "200": {description: The run, content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: *error
  /v1/runs/{run}/events:
    parameters: *run
    get:
      summary: Stream a run's log.
      parameters:
        - {name: after_node, in: query, description: The last `seq` received from that witness., schema: {type: integer, minimum: 0}}
        - {name: after_grantd, in: query, schema: {type: integer, minimum: 0}}
      responses:
        "200": {description: Events, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/EventLine"}}}}
        default: *error
    post:
      summary: Add the node's events. Those that grantd has are ignored, and a gap in their numbers is a conflict.
      requestBody:
        content: {application/json: {schema: {type: array, nullable: true, items: {$ref: "#/components/schemas/Event"}}}}
      responses: &done
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: *error
  /v1/runs/{run}/receipt:
    parameters: *run
    get:
      summary: The newest receipt of a run that has ended, less the grants that the caller may not see.
      responses:
        "200": {description: The receipt, content: {application/json: {schema: {$ref: "#/components/schemas/Receipt"}}}}
        default: *error
  /v1/runs/{run}/private:
    parameters: *run
    get:
      summary: The private state of a run that the caller may see.
      parameters: [&container {name: container, in: query, description: Set in a pod., schema: {type: string}}]
      responses:
        "200": {description: An OCI layer, content: {application/zstd: {}}}
        default: *error
    put:
      summary: Store the private state of one of this run's containers.
      parameters:
        - *container
        - {name: size, in: query, required: true, schema: {type: integer}}
        - {name: sha256, in: query, schema: {type: string}}
      requestBody: {required: true, content: {application/zstd: {}}}
      responses: *done
  /v1/runs/{run}/output:
    parameters: *run
    get:
      summary: Stream what is kept of a run's output. The caller must be able to see the run's capture.
      parameters:
        - {name: from, in: query, description: The offset at which to begin., schema: {type: integer, minimum: 0}}
        - {name: follow, in: query, description: Go on until the run ends. A piece without data is a heartbeat., schema: {type: boolean}}
      responses:
        "200": {description: Output, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/OutputPieceLine"}}}}
        default: *error
    post:
      summary: Add to this run's output. Bytes that grantd already has are ignored.
      requestBody: {required: true, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/OutputPiece"}}}}}
      responses: *done
  /v1/runs/{run}/archive:
    parameters: *run
    get:
      summary: The files with which this run's session goes on.
      responses:
        "200": {description: An archive, content: {application/octet-stream: {}}}
        default: *error
    put:
      summary: Store the files of this run's session, to pause it or as a snapshot.
      parameters:
        - {name: id, in: query, required: true, schema: {type: string}}
        - {name: size, in: query, required: true, schema: {type: integer}}
        - {name: sha256, in: query, schema: {type: string}}
        - {name: snapshot, in: query, schema: {type: boolean}}
        - {name: name, in: query, description: The snapshot's., schema: {type: string}}
      requestBody: {required: true, content: {application/octet-stream: {}}}
      responses: *recorded
  /v1/runs/{run}/remove:
    parameters: *run
    post:
      summary: Remove a finished run with all that it has stored but its receipts. For administrators.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/RemoveRunRequest"}}}}
      responses:
        "200": {description: The run as it was, content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}}
        default: *error
  /v1/runs/{run}/usage:
    parameters: *run
    post:
      summary: Sum up the workspace's objects by what they are for. The run's grant must read every file.
      responses:
        "200":
          description: The largest use first
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Usage"}}}}
        default: *error
  /v1/runs/refused:
    post:
      summary: Record a start that the node refused.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RefusedStart"}}}}
      responses: *done
  /v1/runs/{run}/finish:
    parameters: *run
    post:
      summary: End a run. If it is repeated, the first exit stands.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Exit"}}}}
      responses: *done
  /v1/runs/{run}/watch:
    parameters: *run
    get:
      summary: Stream a run's notices, with a heartbeat each second.
      parameters: [{name: after, in: query, description: The last `seq` received., schema: {type: integer, minimum: 0}}]
      responses:
        "200": {description: Notices, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/NoticeLine"}}}}
        default: *error
  /v1/runs/{run}/grant:
    parameters: *run
    get:
      summary: The record of the run's grant, with what it has spent.
      responses: *grant
  /v1/runs/{run}/token:
    parameters: *run
    get:
      summary: The run's grant as now in force.
      responses: *minted
  /v1/runs/{run}/delegate:
    parameters: *run
    post:
      summary: Make a child of the run's grant.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Delegation"}}}}
      responses: *minted
  /v1/runs/{run}/ask:
    parameters: *run
    post:
      summary: Ask for more scope. The reply comes when the request is no longer pending.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AskRequest"}}}}
      responses: *request
  /v1/runs/{run}/list:
    parameters: *run
    post:
      summary: Stream what the grant shows of directories.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ListRequest"}}}}
      responses:
        "200": {description: Listings, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/ListingLine"}}}}
        default: *error
  /v1/runs/{run}/stat:
    parameters: *run
    post:
      summary: Look paths up. Those that are hidden or absent are left out.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/StatRequest"}}}}
      responses:
        "200":
          description: Entries
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Entry"}}}}
        default: *error
  /v1/runs/{run}/search:
    parameters: *run
    post:
      summary: Stream the readable files, or their lines, that match.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/SearchRequest"}}}}
      responses: &matches
        "200": {description: Matches, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/MatchLine"}}}}
        default: *error
  /v1/runs/{run}/reindex:
    parameters: *run
    post:
      summary: Take the modes, times and links below a directory from the objects' own metadata.
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/ReindexRequest"}}}}
      responses:
        "200": {description: Progress, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/ReindexedLine"}}}}
        default: *error
  /v1/runs/{run}/read:
    parameters: *run
    post:
      summary: Read ranges of versions.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ReadRequest"}}}}
      responses:
        "200":
          description: >
            A frame for each range, in any order: the range's index and the payload's length as big-endian 32-bit
            numbers, a byte that is 1 if the payload is an Error, and the payload.
          content: {application/octet-stream: {}}
        default: *error
  /v1/runs/{run}/reach:
    parameters: *run
    post:
      summary: Be denied if the store has no such bucket, or bars grantd from the workspace.
      responses: *done
  /v1/runs/{run}/authors:
    parameters: *run
    post:
      summary: Name the latest run that published each of up to 1000 versions, at paths that this run may read.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/AuthorsRequest"}}}}
      responses:
        "200":
          description: The versions that a run published
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Author"}}}}
        default: *error
  /v1/runs/{run}/hints:
    parameters: *run
    post:
      summary: Name the files that an earlier run of the same user opened along with these, as far as this run may read them.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HintsRequest"}}}}
      responses:
        "200": {description: Paths in the order in which they were opened, content: {application/json: {schema: {$ref: "#/components/schemas/Hints"}}}}
        default: *error
  /v1/runs/{run}/pin:
    parameters: *run
    post:
      summary: Keep versions that staged changes rest on.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/PinRequest"}}}}
      responses: *done
  /v1/runs/{run}/commit:
    parameters: *run
    post:
      summary: Publish or hold a cut. Sending it again finishes it, or repeats its result.
      requestBody:
        required: true
        description: A Cut as one line of JSON, then the inline bytes of each change in order.
        content: {application/octet-stream: {}}
      responses:
        "200": {description: A result for each change, content: {application/json: {schema: {$ref: "#/components/schemas/CutResult"}}}}
        default: *error
  /v1/runs/{run}/held:
    parameters: *run
    post:
      summary: List another run's held changes, as far as this run may read them.
      requestBody: &selection {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/HeldRequest"}}}}
      responses: &held
        "200":
          description: Held changes
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/HeldChange"}}}}
        default: *error
  /v1/runs/{run}/apply:
    parameters: *run
    post:
      summary: Publish another run's held changes as a cut of this one.
      requestBody: *selection
      responses: *held
  /v1/runs/{run}/discard:
    parameters: *run
    post:
      summary: Drop another run's held changes.
      requestBody: *selection
      responses: *held
  /v1/runs/{run}/published:
    parameters: *run
    post:
      summary: List what another run has published, as far as this run may read it.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Selection"}}}}
      responses:
        "200":
          description: Effects
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Effect"}}}}
        default: *error
  /v1/runs/{run}/undo:
    parameters: *run
    post:
      summary: Take back what another run has published, as a cut of this one.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/UndoRequest"}}}}
      responses:
        "200":
          description: Each effect, and what was done about it
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Undone"}}}}
        default: *error
  /v1/runs/{run}/forks:
    parameters: *run
    post:
      summary: The workspace's forks that this run may see, oldest first.
      responses:
        "200": {description: The forks, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Fork"}}}}}
        default: *error
  /v1/runs/{run}/forks/changes:
    parameters: *run
    post:
      summary: What merging a fork would bring, each change against its own base.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/ForkSelection"}}}}
      responses:
        "200": {description: The changes, content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Effect"}}}}}
        default: *error
  /v1/runs/{run}/forks/merge:
    parameters: *run
    post:
      summary: Merge forks into this run's fork or workspace, as one cut.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/MergeRequest"}}}}
      responses:
        "200": {description: The changes or the conflicts, content: {application/json: {schema: {$ref: "#/components/schemas/Merged"}}}}
        default: *error
  /v1/runs/{run}/forks/remove:
    parameters: *run
    post:
      summary: Remove a fork and its content.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/RemoveForkRequest"}}}}
      responses:
        "200": {description: It is removed, content: {application/json: {schema: {type: object}}}}
        default: *error
  /v1/runs/{run}/compare:
    parameters: *run
    post:
      summary: Set a replay beside its original.
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [replay], properties: {replay: {type: string}}}}}}
      responses:
        "200": {description: The comparison, content: {application/json: {schema: {$ref: "#/components/schemas/Comparison"}}}}
        default: *error
  /v1/runs/{run}/environment:
    parameters: *run
    post:
      summary: The variables that the grant gives the run's sandbox.
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/EnvironmentRequest"}}}}
      responses:
        "200":
          description: Variables
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Variable"}}}}
        default: *error
  /v1/runs/{run}/secrets/{name}:
    parameters: *run
    post:
      summary: Read a secret that the grant names, unless its owner keeps it out of sandboxes.
      parameters: [{name: name, in: path, required: true, schema: {type: string}}]
      responses:
        "200": {description: The value, content: {application/json: {schema: {$ref: "#/components/schemas/SecretValue"}}}}
        default: *error
  /v1/runs/{run}/broker/{service}/{path}:
    parameters: *run
    get:
      summary: Pass a request from the sandbox to an upstream, with the credential added.
      description: Any other method but TRACE and CONNECT works in the same way. Both bodies are streamed.
      parameters:
        - {name: service, in: path, required: true, schema: {type: string, enum: [models, secrets, source]}}
        - {name: path, in: path, required: true, description: Any number of segments., schema: {type: string}}
      responses:
        "200": {description: The upstream's reply}
        default: {description: "The upstream's reply, or grantd's refusal"}

  /v1/workspace/list:
    parameters:
      - &token {name: Grantfs-Grant, in: header, description: A token whose audience the caller is., schema: {type: string}}
      - &acting {name: Grantfs-Run, in: header, description: In place of a token; a run that the caller started., schema: {type: string}}
    get:
      summary: Stream the entries of a directory.
      parameters:
        - {name: dir, in: query, allowEmptyValue: true, description: The root if absent., schema: {type: string}}
        - {name: recursive, in: query, schema: {type: boolean}}
      responses:
        "200": {description: Entries, content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/EntryLine"}}}}
        default: *error
  /v1/workspace/search:
    parameters: [*token, *acting]
    get:
      summary: Stream the readable files, or their lines, that match.
      parameters:
        - {name: pattern, in: query, allowEmptyValue: true, description: An RE2 expression to try on each line., schema: {type: string}}
        - {name: glob, in: query, allowEmptyValue: true, description: Which files to search., schema: {type: string}}
        - {name: ignore_case, in: query, schema: {type: boolean}}
        - *limit
      responses: *matches
  /v1/workspace/files/{path}:
    parameters:
      - *token
      - *acting
      - {name: path, in: path, required: true, description: Its slashes may be escaped or not., schema: {type: string}}
      - &condition {name: If-Match, in: header, description: "The version that must be there, or `*` for any or none.", schema: {type: string}}
    get:
      summary: Read a file. The ETag is its version.
      parameters: &range [{name: Range, in: header, description: One range of bytes., schema: {type: string}}]
      responses: &content
        "200": {description: The file, content: {"*/*": {}}}
        "206": {description: The range, content: {"*/*": {}}}
        default: *error
    put:
      summary: Write a file. With no If-Match it must be new.
      requestBody: &upload {content: {"*/*": {}}}
      responses: &written
        "200": {description: Published, content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}}
        "202": {description: Held, content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}}
        default: *error
    delete:
      summary: Delete a file.
      responses: *written
  /v1/workspace/artifacts:
    parameters: [*token, *acting]
    get:
      summary: List the artifacts that the grant may read.
      responses:
        "200":
          description: Artifacts
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Artifact"}}}}
        default: *error
  /v1/workspace/artifacts/{name}:
    parameters:
      - *token
      - *acting
      - {name: name, in: path, required: true, description: A path within the grant's output area., schema: {type: string}}
      - *condition
    get:
      summary: Read an artifact, with its Content-Type and Repr-Digest.
      parameters: *range
      responses: *content
    put:
      summary: Write an artifact, whose media type is the Content-Type. With no If-Match it must be new.
      requestBody: *upload
      responses: *written

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: An API key or an OIDC token.}
  responses:
    Error: {description: A failure, content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}}
  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: string, enum: [invalid, denied, not_found, stale, conflict, revoked, expired, unavailable, internal, busy, unknown_caller]}
        message: &string {type: string}
        hint: *string
    KeySet:
      type: object
      properties:
        keys: {type: array, items: {type: object}}
    Scope:
      type: object
      properties:
        read: &strings {type: array, nullable: true, items: *string}
        deny: *strings
        write: *strings
        protect: *strings
        scratch: *strings
        outputs: *string
        mode: &mode {type: string, enum: [read-only, review, direct]}
        ttl: &duration {type: string, example: 90m}
        memory: &size {type: string, example: 512Mi}
        cpus: {type: number}
        pids: &integer {type: integer, format: int64}
        disk: *size
        capture: &boolean {type: boolean}
        isolation: &isolation {type: string, enum: [gvisor]}
        fork: *string
        may_ask: *boolean
        egress: *strings
        network: &network {type: string, enum: [open]}
        secrets: *strings
        models: *strings
        budget: &dollars {type: string, example: "1.50"}
        rate: *integer
        sources: &sources {type: array, nullable: true, items: {type: string, example: "acme/planner:write"}}
        expose: *strings
        images: *strings
    Claims:
      type: object
      properties:
        ver: *integer
        iss: *string
        sub: *string
        aud: *string
        jti: *string
        iat: *integer
        nbf: *integer
        exp: *integer
        workspace: &workspace {type: string, example: "s3://bucket/prefix"}
        chain: *strings
        fork: *string
        fork_ids: *strings
        mode: *mode
        allow_patterns: *strings
        deny_patterns: *strings
        hidden_history: *strings
        protect_patterns: *strings
        scratch_patterns: *strings
        write_prefixes: *strings
        outputs_prefix: *string
        memory_bytes: *integer
        cpus: {type: number}
        pids: *integer
        disk_bytes: *integer
        capture: *boolean
        isolation: *isolation
        may_ask: *boolean
        root_agent: *string
        egress: *strings
        network: *network
        secrets: *strings
        models: *strings
        budget_usd: *dollars
        calls_per_minute: *integer
        sources: *sources
        expose: *strings
        images: *strings
    MintRequest:
      type: object
      required: [workspace]
      properties:
        workspace: *workspace
        agent: {type: string, description: The audience; the caller if absent.}
        scope: &scope {$ref: "#/components/schemas/Scope"}
        fit: {type: boolean, description: Narrow the scope to what the caller may mint instead of refusing it.}
        check_denies: {type: boolean, description: Add a note for each deny pattern that hides nothing in a short listing.}
        existing_fork: {type: boolean, description: Refuse a scope whose fork would have to be made.}
    Minted:
      type: object
      required: [token]
      properties: {token: *string, notes: *strings}
    DiagnoseRequest:
      type: object
      properties: {workspace: *string}
    Diagnosis:
      type: object
      required: [version, caller, time]
      properties:
        version: *string
        caller: *string
        time: {type: string, format: date-time}
        builtin: {type: boolean, description: "Whether the store is grantd's own, which creates a bucket on first use."}
        store:
          type: object
          required: [conditional, sole_writer]
          properties:
            ahead: {type: number, description: About how many seconds the store's clock is ahead of grantd's.}
            conditional: {type: boolean, description: Whether the store enforces conditions on writes.}
            sole_writer: {type: boolean}
            ignored: *strings
    Delegation:
      type: object
      required: [agent]
      properties: {agent: *string, scope: *scope}
    DelegateRequest:
      type: object
      required: [parent, agent]
      properties: {parent: {type: string, description: The parent's token.}, agent: *string, scope: *scope}
    StatusRequest:
      type: object
      required: [token]
      properties: {token: *string}
    RevokeRequest:
      type: object
      properties:
        unshared: {type: boolean, description: "Nobody else ever had the token, so the revocation need not outlast a restore of the ledger."}
    ExtendRequest:
      type: object
      required: [ttl]
      properties: {ttl: *duration}
    Grant:
      type: object
      required: [claims, state, running]
      properties:
        claims: {$ref: "#/components/schemas/Claims"}
        state: {type: string, enum: [live, expired, revoked]}
        revoked: &revocation
          type: object
          properties: {grant: *string, by: *string, time: &time {type: string, format: date-time}}
        running: *integer
        spent_usd: {type: string, description: Dollars that the grant and its descendants have spent or reserved. Absent in a list.}
    AskRequest:
      type: object
      required: [id, scope]
      properties:
        id: &id {type: string, pattern: "^[0-9a-f]{20}$", description: Chosen at random by the client.}
        scope: *scope
        reason: *string
        wait: *duration
    Decision:
      type: object
      properties: {answer: *string}
    ScopeRequest:
      type: object
      required: [id, state]
      properties:
        id: *string
        run: *string
        grant: *string
        workspace: *workspace
        user: *string
        agent: *string
        scope: *scope
        reason: *string
        state: {type: string, enum: [pending, approved, denied, unanswered]}
        asked: *time
        deadline: *time
        decided_by: *string
        answer: *string
    CredentialRequest:
      type: object
      required: [ttl]
      properties: {ttl: *duration}
    Credential:
      type: object
      properties: {credential: *string, expires: *time}
    TimeoutRequest:
      type: object
      properties: {timeout: *duration}
    ResumeRequest:
      type: object
      properties:
        timeout: *duration
        own_node: &ownNode {type: boolean, description: "The caller uses their own containerd, so the policy's images do not apply."}
    AbandonRequest:
      type: object
      properties: {sandbox: *string}
    NewSession:
      type: object
      description: With no token, workspace or snapshot, the session gets a workspace of its own.
      properties:
        <<: &sessionSpec
          name: *string
          image: *string
          command: *strings
          args: *strings
          role: {type: string, enum: [main, background, attached]}
          user: *string
          workdir: *string
          follows: {type: object, properties: {run: *string, as: *string}}
          follows_container: *string
          labels: {type: object, additionalProperties: *string}
          idle_after: *duration
          pause_at_deadline: *boolean
        env: *strings
        timeout: *duration
        token: *string
        workspace: *workspace
        agent: *string
        scope: *scope
        fit: *boolean
        snapshot: *string
        own_node: *ownNode
    Session:
      type: object
      properties: &sessionFields
        <<: *sessionSpec
        id: *string
        owner: *string
        state: {type: string, enum: [starting, running, pausing, paused, ended, snapshot]}
        claims: {$ref: "#/components/schemas/Claims"}
        sandbox: *string
        run: *string
        created: *time
        deadline: *time
    Launch:
      type: object
      properties:
        <<: *sessionFields
        access_token: {type: string, description: A credential for this session alone.}
        notes: *strings
        token: *string
        digest: *string
        setting:
          type: object
          properties: {directory: *string, uid: *integer, gid: *integer, groups: {type: array, items: *integer}, variables: *strings}
    SecretRef:
      type: object
      required: [name]
      properties:
        owner: &owner
          type: object
          description: The caller, as a user, if it is absent or empty.
          properties: {kind: {type: string, enum: ["", user, agent, platform]}, name: *string}
        name: *string
    SetSecretRequest:
      type: object
      required: [name, value]
      properties:
        owner: *owner
        name: *string
        as: &projection {type: string, enum: ["", on-demand, env, injected, internal], description: On demand if absent or empty.}
        variable: {type: string, description: "Holds the value, or for an injected secret the URL to call."}
        upstream: *string
        header: {type: string, example: "Authorization: Bearer {}"}
        value: &bytes {type: string, format: byte}
    Secret:
      type: object
      required: [owner, name, as]
      properties:
        owner: *owner
        name: *string
        as: *projection
        variable: *string
        upstream: *string
        header: *string
        set_by: *string
        vetted: {type: boolean, description: An administrator set it.}
        updated: *time
    SecretValue:
      type: object
      required: [value]
      properties: {value: *bytes}
    EnvironmentRequest:
      type: object
      required: [gateway]
      properties: {gateway: {type: string, example: "http://127.0.0.1:61080"}}
    Variable:
      type: object
      required: [name, value]
      properties: {name: *string, value: *string, secret: {type: string, description: The name of the secret that the value is.}}
    StartRequest:
      type: object
      required: [id, token, kind]
      properties:
        id: *id
        token: *string
        agent: {type: string, description: The audience for which a node vouches.}
        <<: &runInfo
          kind: {type: string, enum: [sandbox, mount, api]}
          node: *string
          image: *string
          image_digest: *string
          command: *strings
          setting: &setting
            type: object
            description: How the command was started. Variables are given by name only.
            properties: {directory: *string, uid: *integer, gid: *integer, groups: {type: array, items: *integer}, variables: *strings}
          container: *string
          pod: *string
          session: *string
          view: {type: string, description: Another run; this one sees the workspace as that one does.}
          follows: &link
            type: object
            properties: {run: *string, as: {type: string, enum: [child, retry, resume, replay, undo]}}
    RefusedStart:
      type: object
      required: [id, reason]
      properties: {<<: *runInfo, id: *id, token: *string, agent: *string, reason: *string}
    Started:
      type: object
      required: [token, store, seq]
      properties:
        token: *string
        store: *string
        seq: *integer
        session:
          type: object
          properties:
            {role: *string, env: *strings, timeout_ns: *integer, idle_after_ns: *integer, pause_at_deadline: *boolean, restores: *boolean}
        rehearsal:
          type: object
          description: Where a replay seems to write, in place of what its token says.
          properties: {mode: *string, write: *strings, outputs: *string, protect: *strings, scratch: *strings}
    Run:
      type: object
      required: [id, grant, state]
      properties:
        <<: *runInfo
        id: *string
        grant: *string
        workspace: *workspace
        user: *string
        agent: *string
        state: {type: string, enum: [running, finished, lost, refused]}
        started: *time
        ended: *time
        exit: {$ref: "#/components/schemas/Exit"}
        holding: *string
        review: {type: string, enum: [held, applied, discarded, resumed], description: What has become of its held changes.}
        fork: *string
        parent: {type: string, description: The run that delegated this one's grant.}
        refusal: {type: string, description: Why a refused run did not start.}
    Exit:
      type: object
      properties:
        workload: *integer
        stop: {type: string, enum: [revoked, expired, crashed, out-of-memory, out-of-disk, shutdown, paused, timed-out]}
        unpublished: *boolean
    Event:
      type: object
      required: [seq, kind]
      properties: &event
        witness: {type: string, description: "`grantd` or `node`; set by grantd."}
        seq: *integer
        time: *time
        kind: *string
        action: *string
        path: *string
        target: *string
        version: *string
        dir: {type: boolean}
        base: *string
        sha256: *string
        size: *integer
        reason: *string
        hint: *string
        repeats: *integer
        call:
          type: object
          properties:
            provider: *string
            payer: *string
            status: *integer
            input_tokens: *integer
            output_tokens: *integer
            cost_microdollars: *integer
            estimated: *boolean
            priced_as: *string
            tool_uses: *integer
            output_limit: *integer
            unknown_fields: *string
            request_sha256: *string
            response_sha256: *string
        push:
          type: object
          properties:
            refs:
              type: array
              nullable: true
              items: {type: object, properties: {name: *string, old: *string, new: *string, rejected: *string}}
            commits: *strings
        process:
          type: object
          properties:
            image: *string
            image_digest: *string
            command: *strings
            status: *integer
            container: {type: string, description: "In a pod, the container's name."}
            capture: {type: string, description: "In a pod, the directory of this start below the run's capture."}
            setting: *setting
    Receipt:
      type: object
      required: [version, edition, run, grants, events, signature]
      properties:
        version: *integer
        edition: *integer
        sealed: *time
        run: {$ref: "#/components/schemas/Run"}
        revoked: *revocation
        later_runs: {type: array, items: *link}
        grants:
          type: array
          items:
            type: object
            properties:
              id: *string
              sha256: *string
              revisions:
                type: array
                items:
                  type: object
                  properties:
                    since: *time
                    token_sha256: *string
                    by: *string
                    reason: *string
                    claims: {$ref: "#/components/schemas/Claims"}
        events: {type: array, items: {type: object, properties: {<<: *event, "n": *integer, hash: *string}}}
        signature: *string
    Notice:
      type: object
      required: [seq, kind]
      properties:
        seq: *integer
        kind: {type: string, enum: [heartbeat, revoked, grant, changed]}
        token: *string
        paths: *strings
    OutputPiece:
      type: object
      required: [offset]
      properties:
        offset: {type: integer, format: int64, description: "What the run wrote before, to any stream. Where it skips, output was dropped."}
        stream: {type: string, enum: [stdout, stderr]}
        container: {type: string, description: Set in a pod.}
        data: {type: string, format: byte}
    RemoveRunRequest:
      type: object
      properties:
        force: {type: boolean, description: Even if the run's node may still have changes to publish.}
    Usage:
      type: object
      required: [use, objects, bytes]
      properties:
        use: {type: string, enum: [files, captures, history, held, forks, private, sessions, output, receipts, effects, packs, index, other]}
        objects: *integer
        bytes: *integer
    Update:
      type: object
      required: [seq, kind]
      properties:
        seq: *integer
        kind:
          type: string
          enum: [ready, heartbeat, request.asked, request.decided, run.started, run.published, run.held, run.reviewed, run.ended,
            grant.changed, budget.low]
        time: *time
        request: {$ref: "#/components/schemas/ScopeRequest"}
        run: {$ref: "#/components/schemas/Run"}
        grant: {$ref: "#/components/schemas/Grant"}
    Attr:
      type: object
      properties: &attr
        mode: {type: integer, description: With the type bits; as in stat(2).}
        mtime: {type: integer, format: int64, description: Unix nanoseconds.}
        ctime: *integer
        ino: {type: integer}
        owner: {type: string, description: 'UID:GID. Without it the file belongs to the user that a run starts as.'}
        xattrs: {type: string, description: 'The user.* attributes as NAME:VALUE,… without that prefix, each part in unpadded URL-safe base64.'}
    Entry:
      type: object
      required: [path, mode]
      properties: &entry
        <<: *attr
        path: *string
        version: *string
        size: *integer
        target: *string
        incomplete: {type: boolean, description: Marks a held file that lacks some of its bytes.}
    ListRequest:
      type: object
      properties:
        dirs: *strings
        likely: {type: array, items: *string, description: Directories to list only as far as ahead reaches.}
        near: {type: array, items: *string, description: Subtrees to list ahead.}
        ahead: {type: integer, description: About how many objects below them to list as well; -1 for all.}
        as_of: &as_of {type: integer, description: The seq of a heartbeat. Cuts that other runs ended after it are left out.}
    Listing:
      type: object
      properties:
        dir: *string
        entries: {type: array, nullable: true, items: {$ref: "#/components/schemas/Entry"}}
        large: {type: boolean, description: In place of the entries of a likely directory that has too many.}
        odd: {type: array, items: {type: object, properties: {key: *string, reason: *string}}}
    StatRequest:
      type: object
      properties: {paths: *strings, as_of: *as_of}
    ReindexRequest:
      type: object
      properties: {dir: {type: string, description: The default is the whole workspace.}}
    Reindexed:
      type: object
      required: [checked]
      properties:
        checked: {type: integer, description: How many more files and directories have been asked.}
        changed: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        refused: {type: array, items: {type: string}, description: Paths that need a correction and that the grant may not change.}
    SearchRequest:
      type: object
      properties: {pattern: *string, ignore_case: *boolean, glob: *string, limit: *integer}
    Match:
      type: object
      properties:
        path: *string
        version: *string
        line: *integer
        text: *string
        binary: *boolean
        truncated: {type: boolean, description: Marks a last item that says the search stopped at a limit.}
    Source:
      type: object
      properties: &source {path: *string, version: *string, offset: *integer}
    ReadRequest:
      type: object
      properties:
        ranges: {type: array, items: {type: object, properties: {<<: *source, size: *integer}}}
    AuthorsRequest:
      type: object
      properties:
        sources: {type: array, nullable: true, items: {$ref: "#/components/schemas/Source"}}
    Author:
      type: object
      description: The run is absent if the caller may not see it.
      required: [path]
      properties:
        path: {type: string}
        run: {$ref: "#/components/schemas/Run"}
    ConsoleLink:
      type: object
      required: [url, expires]
      properties:
        url: {type: string}
        expires: {type: string, format: date-time}
    HintsRequest:
      type: object
      properties:
        opened: {type: array, maxItems: 8, items: {type: string}}
    Hints:
      type: object
      properties:
        paths: {type: array, items: {type: string}}
    PinRequest:
      type: object
      properties:
        sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
    Cut:
      type: object
      required: [id, changes]
      properties:
        id: *string
        capture: *boolean
        changes:
          type: array
          items:
            type: object
            properties:
              op: &op {type: string, enum: [put, delete, mkdir, rmdir]}
              path: *string
              base: *string
              attr: {$ref: "#/components/schemas/Attr"}
              content:
                type: array
                items: {type: object, properties: {size: *integer, from: {$ref: "#/components/schemas/Source"}, zero: *boolean}}
              target: *string
              empty: *boolean
              sha256: *string
              content_type: *string
              hold: *string
              incomplete: {type: boolean, description: The held content lacks some of its bytes and can never be applied.}
              synced: {type: boolean, description: The writer has fsynced it; its other changes may depend on it.}
    CutResult:
      type: object
      properties:
        results:
          type: array
          items:
            type: object
            properties: &result
              outcome: {type: string, enum: [published, held, lost, dropped, replayed]}
              version: *string
              sha256: *string
              reason: *string
    HeldRequest:
      type: object
      required: [run]
      properties: {run: *string, paths: *strings, force: *boolean}
    HeldChange:
      type: object
      properties:
        <<: *entry
        op: *op
        sha256: *string
        base: *string
        current: {$ref: "#/components/schemas/Entry"}
        original: {$ref: "#/components/schemas/Entry"}
        reason: *string
        capture: *boolean
    Selection:
      type: object
      required: [run]
      properties: {run: *string, paths: *strings}
    Fork:
      type: object
      required: [name, id]
      properties: {name: *string, id: *string, parent: *string, user: *string, agent: *string, created: *time, unmerged: *integer}
    ForkSelection:
      type: object
      required: [fork]
      properties: {fork: *string, paths: *strings}
    MergeRequest:
      type: object
      required: [forks]
      properties: {forks: *strings, ours: *strings, theirs: *strings, without: *strings, markers: *boolean}
    Merged:
      type: object
      required: [done]
      properties:
        done: {type: boolean, description: False if conflicts have kept the merge from changing anything.}
        changes:
          type: array
          items: {type: object, properties: {path: *string, dir: *boolean, how: {type: string, enum: [taken, combined, deleted]}}}
        branches:
          type: array
          items: {type: object, properties: {git_dir: *string, name: *string, commit: *string, tag: *boolean}}
        conflicts:
          type: array
          items:
            type: object
            properties:
              path: *string
              from: *string
              reason: *string
              lines: {type: array, items: {type: object, properties: {first: *integer, last: *integer}}}
    RemoveForkRequest:
      type: object
      required: [fork]
      properties: {fork: *string, force: *boolean}
    UndoRequest:
      type: object
      required: [run]
      properties: {run: *string, paths: *strings, partial: *boolean}
    Effect:
      type: object
      required: [path]
      properties: &effect
        path: *string
        before: {$ref: "#/components/schemas/Entry"}
        after: {$ref: "#/components/schemas/Entry"}
        sha256: *string
        capture: *boolean
        in_fork: *boolean
    Undone:
      type: object
      required: [path, outcome]
      properties:
        <<: *effect
        outcome: {type: string, enum: [restored, removed, already, changed, gone, waiting]}
    Comparison:
      type: object
      required: [outputs, gone, unrecorded]
      properties:
        outputs:
          type: array
          items:
            type: object
            properties: {path: *string, verdict: {type: string, enum: [matches, differs, missing, extra, unknown]}}
        gone: *strings
        unrecorded: *strings
        hidden: *integer
    Written:
      type: object
      required: [path, outcome]
      properties: {<<: *result, path: *string, size: *integer}
    Artifact:
      type: object
      properties:
        name: *string
        path: *string
        version: *string
        media_type: *string
        sha256: *string
        size: *integer
        run: *string
        created: *time
    EntryLine:
      type: object
      properties:
        item: {$ref: "#/components/schemas/Entry"}
        <<: &lastLine {error: {$ref: "#/components/schemas/Error"}, end: *boolean}
    ListingLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Listing"}}}
    MatchLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Match"}}}
    ReindexedLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Reindexed"}}}
    EventLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Event"}}}
    OutputPieceLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/OutputPiece"}}}
    UpdateLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Update"}}}
    NoticeLine: {type: object, properties: {<<: *lastLine, item: {$ref: "#/components/schemas/Notice"}}}
