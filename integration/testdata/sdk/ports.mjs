// Ports, and bash as a login shell, in Debian.
import assert from 'node:assert/strict'
import { once } from 'node:events'
import { appendFileSync } from 'node:fs'
import { get } from 'node:http'
import { text } from 'node:stream/consumers'
import { after, test } from 'node:test'
import { Sandbox } from 'e2b'
import { eventually, image, output } from './common.mjs'

const timeoutMs = 3_600_000
const [sandbox, other] = await Promise.all([
  Sandbox.create(image, { timeoutMs, envs: { PATH: '/opt/first:/usr/bin:/bin' } }),
  Sandbox.create(image, { timeoutMs, metadata: { 'grantfs.scope': 'expose: 8000' } }),
])
after(() => Promise.all([sandbox.kill(), other.kill()]))

// The server answers with the request's URL and headers, and echoes a short WebSocket message.
await sandbox.files.write('server.js', `
  const server = require('http').createServer((req, res) => res.end(JSON.stringify({ url: req.url, ...req.headers })))
  server.on('upgrade', (req, socket) => {
    const key = req.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
    const accept = require('crypto').createHash('sha1').update(key).digest('base64')
    socket.write(['HTTP/1.1 101 OK', 'Upgrade: websocket', 'Connection: Upgrade', 'Sec-WebSocket-Accept: ' + accept, '', ''].join('\\r\\n'))
    socket.once('data', (frame) => socket.end(Buffer.from([0x81, frame.length - 6, ...frame.subarray(6).map((b, i) => b ^ frame[2 + i % 4])])))
  })
  server.listen(3000, '127.0.0.1')`)
await sandbox.commands.run('node server.js >/dev/null 2>&1 &')

const host = sandbox.getHost(3000)
appendFileSync('/etc/hosts', `127.0.0.1 ${host.split(':')[0]}\n`)
const name = 'e2b-traffic-access-token'
const token = sandbox.trafficAccessToken
// Unlike fetch, this can send the headers that a browser would.
async function request(path, headers, base = `http://${host}`) {
  const [res] = await once(get(base + path, { headers }), 'response')
  return { status: res.statusCode, headers: res.headers, body: await text(res) }
}
await eventually('the server listens', async () => (await request('/', { [name]: token })).status === 200)

test('a login shell keeps PATH', async () => {
  assert.equal(await output(sandbox, 'shopt -q login_shell && echo ${PATH%%:*}'), '/opt/first')
})

test('the owner reaches a port, and the sandbox does not see the token', async () => {
  for (const headers of [{ [name]: token }, { [name]: process.env.E2B_API_KEY }, { cookie: `${name}=${token}` }]) {
    const { body } = await request('/a%2Fb?c=d;e', { ...headers, cookie: [headers.cookie, 'own=1'].filter(Boolean).join('; '), authorization: 'Bearer own' })
    const seen = JSON.parse(body)
    assert.deepEqual([seen.url, seen.host, seen.cookie, seen.authorization, seen[name]], ['/a%2Fb?c=d;e', host, 'own=1', 'Bearer own', undefined])
  }
  const byHeaders = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': 3000, [name]: token }
  assert.equal(JSON.parse((await request('/sandboxes', byHeaders, process.env.E2B_SANDBOX_URL)).body).url, '/sandboxes')
})

test('a browser gets the token as a cookie', async () => {
  const { status, headers } = await request(`/page?a=1&${name}=${token}`, { 'sec-fetch-mode': 'navigate' })
  assert.deepEqual([status, headers.location], [303, `//${host}/page?a=1`])
  assert.deepEqual(headers['set-cookie'], [`${name}=${token}; Path=/; HttpOnly; SameSite=Lax`])
})

test('WebSockets', async () => {
  const socket = new WebSocket(`ws://${host}/?${name}=${token}`)
  await once(socket, 'open')
  socket.send('hello')
  assert.equal((await once(socket, 'message'))[0].data, 'hello')
  socket.close()
})

test('others are refused', async () => {
  const cookie = `${name}=${token}`
  for (const [status, headers] of [
    [401, {}],
    [401, { [name]: 'wrong' }],
    [502, { [name]: other.trafficAccessToken }],
    [401, { cookie, origin: `http://${other.getHost(8000)}` }],
    [401, { cookie, 'sec-fetch-site': 'same-site', 'sec-fetch-dest': 'script' }],
  ]) {
    assert.equal((await request('/', headers)).status, status, Object.keys(headers).join())
  }
  const at = (box, port) => request('/', { host: box.getHost(port), [name]: box.trafficAccessToken })
  assert.equal((await at(other, 3000)).status, 403)
  assert.equal((await at(other, 8000)).status, 502)
  assert.equal((await request('/files?path=server.js', { host: sandbox.getHost(49983), cookie })).status, 401)
})
