// What a sandbox may do, for a caller with a ceiling. It prints the id of the sandbox that works in s3://demo.
import assert from 'node:assert/strict'
import { AuthenticationError, FileNotFoundError, Sandbox, SandboxNotFoundError } from 'e2b'
import { image, output } from './common.mjs'

const create = (options) => Sandbox.create(image, { timeoutMs: 3_600_000, ...options })
const fetches = (sandbox) => output(sandbox, 'for host in allowed other; do wget -qO- http://$host.example/ || echo refused; done')

// With nothing said, it has its own workspace, and the part of the web that the policy allows.
const own = await Sandbox.create({ timeoutMs: 3_600_000 })
assert.deepEqual([await own.files.exists('src'), await fetches(own)], [false, 'reached\nrefused'])
await own.files.write('mine', '')
await assert.rejects(Sandbox.connect(own.sandboxId, { apiKey: 'e2b_00' }), AuthenticationError)
await assert.rejects(Sandbox.create(image, { apiKey: own.trafficAccessToken }), /403/)
await own.kill()

const closed = await create({ allowInternetAccess: false })
assert.deepEqual([await closed.files.exists('mine'), await fetches(closed)], [false, 'refused\nrefused'])
await assert.rejects(Sandbox.connect(closed.sandboxId, { apiKey: own.trafficAccessToken }), SandboxNotFoundError)
await closed.kill()

await assert.rejects(create({ network: { allowOut: ['other.example'] } }), /403.*other\.example/s)
await assert.rejects(create({ metadata: { 'grantfs.workspace': 's3://demo', 'grantfs.scope': 'write: src' } }), /403/)
await assert.rejects(Sandbox.create('localhost/another'), /403.*may not run the image/)

const scoped = await create({
  metadata: { 'grantfs.workspace': 's3://demo', 'grantfs.scope': JSON.stringify({ read: ['src'], write: ['build'] }) },
  network: { allowOut: ['allowed.example'], denyOut: ['0.0.0.0/0'] },
})
assert.equal(await fetches(scoped), 'reached\nrefused')
await scoped.files.write('build/by-file-call', await scoped.files.read('src/a'))
await scoped.commands.run('cp src/a build/by-command')
await assert.rejects(scoped.files.write('src/a', 'changed'), /403.*cannot write "\/workspace\/src\/a"/)
await assert.rejects(scoped.files.read('secret'), FileNotFoundError)
await scoped.kill()

const given = await create({ metadata: { 'grantfs.token': process.env.TOKEN, task: '1' } })
assert.deepEqual([(await given.getInfo()).metadata, await output(given, 'ls build')], [{ task: '1' }, 'by-command\nby-file-call'])
await given.kill()

console.log(scoped.sandboxId)
