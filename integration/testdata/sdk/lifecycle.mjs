// Listing, timeouts, pauses, snapshots, forks, metrics and refusals.
import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { AuthenticationError, Sandbox, SandboxError, SandboxNotFoundError, SandboxNotRunningError, Secret, Template, Volume } from 'e2b'
import { eventually, image, output } from './common.mjs'

const timeoutMs = 3_600_000
const metadata = { 'a b&c': 'ü=%41+' }
const sandbox = await Sandbox.create(image, { metadata, timeoutMs, envs: { KEPT: 'yes' }, idempotencyKey: 'once' })
const ids = (items) => items.map((item) => item.sandboxId)
after(() => Sandbox.list().nextItems().then((left) => Promise.all(ids(left).map((id) => Sandbox.kill(id)))))

const write = (text) => `echo ${text} > in-workspace; echo ${text} > /in-root`
const read = 'echo $(cat in-workspace /in-root) $KEPT'

test('information, and a repeated create', async () => {
  assert.equal((await Sandbox.create(image, { idempotencyKey: 'once' })).sandboxId, sandbox.sandboxId)
  const info = await sandbox.getInfo()
  assert.deepEqual([info.state, info.templateId, info.metadata, info.memoryMB], ['running', image, metadata, 4096])
  await sandbox.setTimeout(2 * timeoutMs)
  assert.ok((await sandbox.getInfo()).endAt - info.endAt > timeoutMs / 2)
  const [metrics] = await sandbox.getMetrics()
  assert.ok(metrics.memUsed > 0 && metrics.memTotal === 4096 * 2 ** 20 && metrics.cpuUsedPct >= 0 && metrics.cpuCount === 2, JSON.stringify(metrics))
})

test('a pause keeps files and ends processes', async () => {
  await sandbox.commands.run(write('first'))
  await (await sandbox.commands.run('sleep 1000', { background: true, timeoutMs: 0 })).disconnect()
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false])
  assert.deepEqual(ids(await Sandbox.list({ query: { state: ['paused'], metadata } }).nextItems()), [sandbox.sandboxId])
  assert.deepEqual(await Sandbox.list({ query: { state: ['running'] } }).nextItems(), [])
  const resumed = await Sandbox.connect(sandbox.sandboxId, { timeoutMs })
  assert.deepEqual([await output(resumed, read), await resumed.commands.list(), await sandbox.isRunning()], ['first first yes', [], true])
})

test('snapshots and forks', async () => {
  const { snapshotId } = await sandbox.createSnapshot({ name: 'ready' })
  await sandbox.commands.run(write('second'))
  const [fork] = await sandbox.fork({ timeoutMs })
  assert.ifError(fork instanceof Error ? fork : null)
  assert.deepEqual(await sandbox.listSnapshots().nextItems(), [{ snapshotId, names: ['ready'] }])
  const restored = await Sandbox.create('ready', { timeoutMs })
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
  assert.equal(await output(fork, `${read}; ${write('third')}; grantfs sync >/dev/null`), 'second second yes')
  assert.deepEqual([await output(restored, read), await output(sandbox, read)], ['first first yes', 'second second yes'])

  const pages = Sandbox.list({ limit: 2 })
  assert.deepEqual([ids(await pages.nextItems()), ids(await pages.nextItems()), pages.hasNext], [ids([restored, fork]), ids([sandbox]), false])
})

test('at its timeout a sandbox ends or pauses', async () => {
  const pausing = await Sandbox.create(image, { timeoutMs, lifecycle: { onTimeout: 'pause' } })
  await pausing.files.write('/kept', 'yes')
  await Promise.all([sandbox.setTimeout(1000), pausing.setTimeout(1000)])
  await eventually('both have stopped', async () => !(await sandbox.isRunning()) && !(await pausing.isRunning()))
  await assert.rejects(sandbox.getInfo(), SandboxNotFoundError)
  await assert.rejects(sandbox.files.exists('/'), SandboxNotRunningError)
  await assert.rejects(sandbox.commands.run('true'), SandboxNotRunningError)
  assert.equal(await sandbox.kill(), false)
  assert.equal(await (await Sandbox.connect(pausing.sandboxId, { timeoutMs })).files.read('/kept'), 'yes')
})

test('refusals', async () => {
  const named = (idempotencyKey) => Sandbox.create(image, { timeoutMs, idempotencyKey, metadata: { 'grantfs.name': 'dev' } })
  await named('first')
  await assert.rejects(named('second'), /409.*already has a sandbox/)
  await assert.rejects(Sandbox.create(image, { apiKey: 'e2b_00' }), AuthenticationError)
  for (const refused of [
    () => Sandbox.create(image, { volumeMounts: { '/data': 'data' } }),
    () => Sandbox.create(image, { mcp: {} }),
    () => Sandbox.create(image, { network: { allowPublicTraffic: true } }),
    () => sandbox.updateNetwork({}),
    () => sandbox.createSnapshot({ mode: 'full' }),
  ]) {
    await assert.rejects(refused, (e) => e instanceof SandboxError && /^501: grantfs does not support .*\n {2}hint: /.test(e.message))
  }
  for (const refused of [() => Volume.list(), () => Secret.list().nextItems(), () => Template.build(Template().fromImage('alpine'), 'name')]) {
    await assert.rejects(refused, /grantfs does not support/)
  }
  assert.match(await (await fetch(await sandbox.downloadUrl('a'))).text(), /"code":501.*downloadUrl/)
})
