// Package grant defines what a grant allows, and signs and verifies grants. It does no I/O.
//
// Whoever is handed a grant checks it with [Verify] against the [KeySet] that grantd publishes, and then asks its
// [Rules] about paths. An issuer turns a [Scope] into [Claims] with [Scope.Root] or [Scope.Child], bounds them with a
// [Ceiling], and signs them with a [Signer].
package grant
