// A sandbox that is a pod, through the cluster's Service and over TLS.
import assert from 'node:assert/strict'
import { Sandbox } from 'e2b'
import { eventually, image, output } from './common.mjs'

const timeoutMs = 3_600_000
const metadata = { 'grantfs.workspace': 's3://demo', 'grantfs.scope': '{read: src, write: outputs, expose: 3000}' }
const sandbox = await Sandbox.create(image, { metadata, timeoutMs, requestTimeoutMs: 300_000 })
await sandbox.files.write('/www/index.html', 'served')
assert.equal(await output(sandbox, 'cp src/a outputs/by-sdk; httpd -p 3000 -h /www; cat /www/index.html'), 'served')
assert.equal(await sandbox.files.read('outputs/by-sdk'), 'one\n')

const headers = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '3000', 'E2b-Traffic-Access-Token': sandbox.trafficAccessToken }
await eventually('the port answers', async () => (await (await fetch(process.env.E2B_SANDBOX_URL, { headers })).text()) === 'served')

const cat = await sandbox.commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
await sandbox.commands.sendStdin(cat.pid, 'typed')
await sandbox.commands.closeStdin(cat.pid)
assert.equal((await cat.wait()).stdout, 'typed')
assert.ok((await sandbox.getMetrics())[0].memUsed > 0)

assert.equal(await sandbox.pause(), true)
const resumed = await Sandbox.connect(sandbox.sandboxId, { timeoutMs, requestTimeoutMs: 300_000 })
assert.equal(await resumed.files.read('/www/index.html'), 'served')
assert.equal(await resumed.kill(), true)
