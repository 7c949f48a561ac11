// Formatting that all reports share.

import type { CellResult } from '../cell.js';
import { STORES } from '../harness/deployment.js';
import { GUARDS, type Guard, STALLED } from '../history.js';
import { LIBRARY_TITLES, type Subject } from '../subjects/index.js';

export const GUARD_TITLES: Record<Guard, string> = {
  none: 'unprotected',
  token: 'fencing token',
  id: 'id check-and-set',
};

export interface Assessment {
  /** `'late'`: the lock kept mutual exclusion, but a paused holder wrote late, which only the resource can prevent. */
  readonly level: 'safe' | 'late' | 'broken';
  readonly text: string;
}

export function assess({ findings, history }: CellResult): Assessment {
  const { overlaps, fallingTokens, byGuard } = findings;
  const hasStalled = history.problems.some((problem) => problem.startsWith(STALLED));
  const broken = [
    overlaps.length && 'two holders',
    fallingTokens?.length && 'token fell',
    hasStalled && STALLED,
  ].filter(Boolean);
  if (broken.length > 0) return { level: 'broken', text: broken.join(', ') };
  const isLate = byGuard.none?.lost.length || byGuard.none?.stale.length;
  return isLate ? { level: 'late', text: 'late write' } : { level: 'safe', text: 'safe' };
}

/** Lost updates behind each guard, such as `7 · n/a · 0`. */
export function lostUpdates({ findings }: CellResult): string {
  return GUARDS.map((guard) => findings.byGuard[guard]?.lost.length ?? 'n/a').join(' · ');
}

export function told({ detectionMs, recoveryMs, fault }: CellResult): string {
  if (detectionMs !== undefined) return seconds(detectionMs);
  return recoveryMs === undefined || fault.name === 'kill' ? '–' : 'never';
}

export function recovery({ recoveryMs }: CellResult): string {
  return recoveryMs === undefined ? 'kept' : seconds(recoveryMs);
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(1)} s`;
}

export function subjectTitle({ library, store }: Subject): string {
  return `${LIBRARY_TITLES[library]} on ${STORES[store].title}`;
}

export function unique<T>(items: readonly T[]): T[] {
  return [...new Set(items)];
}

export function escapeXml(text: string): string {
  return text.replace(/[&<>"]/g, (char) => `&#${char.charCodeAt(0)};`);
}
