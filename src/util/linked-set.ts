interface Node<T> {
  readonly item: T;
  before: Node<T> | undefined;
  after: Node<T> | undefined;
}

/** A set in order of insertion. Unlike `Set`, it finds its first item in constant time after many deletions. */
export class LinkedSet<T> {
  readonly #links = new Map<T, Node<T>>();
  #first: Node<T> | undefined;
  #last: Node<T> | undefined;

  get size(): number {
    return this.#links.size;
  }

  get first(): T | undefined {
    return this.#first?.item;
  }

  /** Appends the item, but ahead of any run at the end for which `goesBefore` is true. */
  add(item: T, goesBefore?: (other: T) => boolean): void {
    let before = this.#last;
    while (before && goesBefore?.(before.item)) before = before.before;
    const link: Node<T> = { item, before, after: before ? before.after : this.#first };
    this.#join(link, link.after);
    this.#join(before, link);
    this.#links.set(item, link);
  }

  delete(item: T): boolean {
    const link = this.#links.get(item);
    if (link) this.#join(link.before, link.after);
    return this.#links.delete(item);
  }

  front(count: number): T[] {
    const items: T[] = [];
    for (let link = this.#first; link && items.length < count; link = link.after) items.push(link.item);
    return items;
  }

  #join(before: Node<T> | undefined, after: Node<T> | undefined): void {
    if (before) before.after = after;
    else this.#first = after;
    if (after) after.before = before;
    else this.#last = before;
  }
}
