/** Work to do when the process ends. The listeners are there only while there is such work. */

export interface ExitHooks {
  /** The app has nothing left to do. The process lives on for whatever this starts. */
  beforeExit(): void;
  /** The process ends now, as after `process.exit()`. */
  exit(): void;
}

const registered = new Set<ExitHooks>();

export function addExitHooks(hooks: ExitHooks): void {
  if (registered.size === 0) process.on("beforeExit", beforeExit).on("exit", exit);
  registered.add(hooks);
}

export function removeExitHooks(hooks: ExitHooks): void {
  registered.delete(hooks);
  if (registered.size === 0) process.off("beforeExit", beforeExit).off("exit", exit);
}

function beforeExit(): void {
  for (const hooks of registered) hooks.beforeExit();
}

function exit(): void {
  for (const hooks of registered) hooks.exit();
}
