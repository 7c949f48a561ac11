import type { Loss } from '../session/lease-monitor.js';
import type { Broker } from '../session/manager.js';
import type { PendingCall } from '../session/read-barrier.js';
import type { Entry, Ledger } from '../session/session.js';
import { claimId } from '../store/contract.js';
import { RESOLVED } from '../util/promises.js';
import { unavailable } from '../util/retry.js';
import type { AcquireOptions } from './options.js';
import { Hold } from './request.js';

let holdsMade = 0;

/** A hold with a claim in the store. While it waits, it outlives failed claims and lapsed leases. */
export class StoreHold extends Hold {
  readonly broker: Broker;
  readonly memo: string;
  /** Keeps callers in order when they all have to ask again. */
  readonly order = holdsMade++;
  /** Ended when the store has queued the claim or failed to. The call itself ends it on any other outcome. */
  readonly pending: PendingCall;
  queue = true;
  /** Its current claim. */
  entry: Entry | undefined;
  /** Why the store has not answered. */
  trouble: unknown;
  #giveUpTimer: NodeJS.Timeout | undefined;

  constructor(broker: Broker, name: string, terms: AcquireOptions, pending: PendingCall) {
    super(name, terms);
    this.broker = broker;
    this.memo = terms.memo;
    this.pending = pending;
  }

  get root(): Hold {
    return this;
  }

  get parent(): undefined {
    return undefined;
  }

  /** Only once held. */
  get ledger(): Ledger {
    return (this.entry as Entry).ledger;
  }

  get id(): string {
    return claimId(this.ledger.id, (this.entry as Entry).seq);
  }

  protected enter(queue: boolean): void {
    this.queue = queue;
    this.broker.submit(this);
  }

  protected leave(): Promise<void> {
    clearTimeout(this.#giveUpTimer);
    this.broker.unpark(this);
    return this.entry?.ledger.withdraw(this.entry) ?? RESOLVED;
  }

  protected isQueued(): boolean {
    return this.entry?.stage === 'queued';
  }

  protected isBacked(): boolean {
    const { tenure } = this.ledger;
    // Holders are told one by one, and this one may be read from the listener of another.
    if (!tenure.isValid()) this.lose(tenure.loss as Loss);
    return this.loss === undefined;
  }

  overdue(): Error | undefined {
    // Behind this client's own backlog, the store is not at fault.
    if (this.trouble === undefined && this.entry?.ledger.isInBacklog(this.entry)) return undefined;
    return unavailable(this.broker.kind, this.trouble ?? new Error('no answer in time'));
  }

  override lose(loss: Loss): void {
    if (this.loss) return;
    // The lease may live on, as after a revoke. Then the claim stays while the holder stops, but not for ever.
    if (this.entry?.hold === this && !this.ledger.tenure.loss) {
      this.#giveUpTimer = setTimeout(() => void this.release(), this.ledger.lease.leaseMs).unref();
    }
    super.lose(loss);
  }
}
