import { setTimeout as sleep } from 'node:timers/promises'

// Without these, the SDK would call E2B's own service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  if (!['127.0.0.1', 'serve.grantfs.svc'].includes(new URL(process.env[name]).hostname)) throw new Error(`${name} is not the rig's`)
}

export const image = process.env.IMAGE

export async function eventually(what, holds) {
  for (const deadline = Date.now() + 120_000; !(await holds()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`timed out waiting until ${what}`)
  }
}

export const output = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim()
