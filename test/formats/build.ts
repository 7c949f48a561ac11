import { copyFileSync, existsSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT, succeed } from '../support/launch.js';
import { tempFolder } from '../support/reaper.js';

/** Builds the library of a commit, and gives its folder. The clients are copied there, so that they import it. */
export async function build(commit: string) {
  const folder = tempFolder('released');
  await succeed('git', ['archive', `--output=${join(folder, 'source.tar')}`, commit], { cwd: ROOT });
  await succeed('tar', ['-xf', 'source.tar'], { cwd: folder });
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  if (existsSync(join(folder, 'build.mjs'))) await succeed(process.execPath, ['build.mjs'], { cwd: folder });
  else await succeed('npx', ['esbuild', 'src/**/*.ts', '--outdir=dist', '--target=node20'], { cwd: folder });
  for (const file of ['client.mjs', 'old-client.mjs']) copyFileSync(new URL(file, import.meta.url), join(folder, file));
  return folder;
}
