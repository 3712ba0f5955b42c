// Commands, terminals and files, in an image without bash.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, test } from 'node:test'
import { CommandExitError, FileNotFoundError, InvalidArgumentError, Sandbox, TimeoutError } from 'e2b'
import { eventually, image, output } from './common.mjs'

const sandbox = await Sandbox.create(image, { envs: { GREETING: 'héllo "$x"' }, timeoutMs: 3_600_000 })
after(() => sandbox.kill())
const { commands, files, pty } = sandbox

test('commands', async () => {
  assert.equal(await output(sandbox, 'echo "$GREETING $N $PWD"', { envs: { N: '1' } }), 'héllo "$x" 1 /workspace')
  assert.equal(await output(sandbox, 'id -un; pwd', { user: 'agent', cwd: '/tmp' }), 'agent\n/tmp')
  assert.equal(await output(sandbox, 'id -un', { user: 'user' }), 'root')
  await assert.rejects(commands.run('echo no >&2; exit 3'), (e) => e instanceof CommandExitError && e.exitCode === 3 && e.stderr === 'no\n')
  await assert.rejects(commands.run('true', { cwd: '/no/such' }), InvalidArgumentError)
})

test('a command is killed at its timeout', async () => {
  await assert.rejects(commands.run('sleep 1000', { timeoutMs: 500 }), TimeoutError)
  await eventually('it has gone', async () => (await commands.list()).length === 0)
})

test('background commands, input and reconnecting', async () => {
  const first = await commands.run('cat', { background: true, stdin: true, timeoutMs: 0 })
  assert.deepEqual((await commands.list()).find((c) => c.pid === first.pid).args, ['-l', '-c', 'cat'])
  await first.disconnect()
  const again = await commands.connect(first.pid, { timeoutMs: 0 })
  await commands.sendStdin(first.pid, 'one ')
  const input = commands.streamInput(first.pid)
  await input.send('two ')
  await input.send('three')
  await input.close()
  await commands.closeStdin(first.pid)
  assert.equal((await again.wait()).stdout, 'one two three')

  const sleeper = await commands.run('sleep 1000', { background: true, timeoutMs: 0 })
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), { exitCode: 137 })
  assert.equal(await sleeper.kill(), false)
})

test('terminals', async () => {
  let shown = ''
  const terminal = await pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData: (data) => void (shown += Buffer.from(data)) })
  await pty.resize(terminal.pid, { cols: 101, rows: 33 })
  await pty.sendInput(terminal.pid, Buffer.from('stty size; exit 4\n'))
  await assert.rejects(terminal.wait(), { exitCode: 4 })
  assert.match(shown, /33 101/)
})

test('files and commands see each other', async () => {
  const odd = 'dir/ü "q" #?&+.txt'
  assert.deepEqual(await files.write(odd, 'text'), { name: odd.slice(4), type: 'file', path: `/workspace/${odd}`, metadata: undefined })
  assert.equal(await output(sandbox, 'cat dir/*; printf written > dir/b; ln -s b dir/link'), 'text')
  assert.equal(await files.read('dir/b'), 'written')
  await files.write([{ path: 'many/a "b"', data: '' }, { path: 'many/deep/c', data: 'c' }])
  assert.equal(await files.read('many/a "b"'), '')
  assert.deepEqual((await files.list('many', { depth: 2 })).map((e) => `${e.type} ${e.name}`), ['file a "b"', 'dir deep', 'file c'])
  const link = await files.getInfo('dir/link')
  assert.deepEqual([link.type, link.symlinkTarget], ['symlink', '/workspace/dir/b'])
  await commands.run('ln -s gone dangling')
  assert.equal((await files.getInfo('dangling')).symlinkTarget, 'gone')
  const moved = await files.rename('dir/b', 'new/b')
  assert.deepEqual([moved.path, moved.size, moved.owner, moved.permissions], ['/workspace/new/b', 7, 'root', '-rw-r--r--'])
  assert.deepEqual([await files.makeDir('x/y'), await files.makeDir('x/y')], [true, false])
  await files.remove('x')
  assert.deepEqual([await files.exists('x'), await files.exists('new')], [false, true])
  await assert.rejects(files.read('x'), FileNotFoundError)
  await assert.rejects(files.list('x'), FileNotFoundError)
})

test('bytes, streams, compression, metadata and users', async () => {
  const data = randomBytes(3 << 20)
  await files.write('data', new Blob([data]).stream(), { metadata: { Kind: 'random' } })
  assert.deepEqual((await files.getInfo('data')).metadata, { kind: 'random' })
  assert.ok(data.equals(await files.read('data', { format: 'bytes', gzip: true })))
  await files.write('data', new Blob([data.reverse()]), { gzip: true })
  assert.ok(data.equals(Buffer.from(await new Response(await files.read('data', { format: 'stream' })).arrayBuffer())))
  assert.equal((await files.getInfo('data')).metadata, undefined)

  await files.write('/tmp/theirs', '', { user: 'agent' })
  assert.equal((await files.getInfo('/tmp/theirs')).owner, 'agent')
  await assert.rejects(files.write('/etc/passwd', '', { user: 'agent' }), /permission denied/)
})

test('watching', async () => {
  await files.makeDir('watched/below')
  const seen = []
  const watch = await files.watchDir('watched', (e) => void seen.push(`${e.type} ${e.name}`), { recursive: true, timeoutMs: 0 })
  await commands.run('echo 1 > watched/below/f; rm watched/below/f')
  await eventually('the removal is seen', () => seen.includes('remove below/f'))
  assert.deepEqual([...new Set(seen)], ['create below/f', 'write below/f', 'remove below/f'])
  await watch.stop()
})
