// The only code that makes DOM nodes. Whatever is not a `Tag` becomes a text node.

/** @typedef {Tag | string | number | false | null | undefined | Children} Child */
/** @typedef {{ readonly [index: number]: Child, length: number }} Children */

/**
 * Attributes, and listeners such as `onclick`. `key` tells an element from its siblings. With `own`,
 * the element's content is left to that function, which is called at each render.
 * @typedef {{
 *   key?: string,
 *   own?: (element: HTMLElement, isNew: boolean) => void,
 *   style?: Record<string, string | number>,
 *   [listener: `on${string}`]: ((event: any) => unknown) | undefined,
 *   [attribute: string]: unknown,
 * }} Props
 */

const SVG_NAMES = new Set(["svg", "path"]);

export class Tag {
  /** @param {string} selector @param {Props} props @param {Child} children */
  constructor(selector, props, children) {
    const [name, ...classes] = selector.split(".");
    const allClasses = [...classes, props.class].filter(Boolean).join(" ");
    this.name = name;
    this.identity = `${name} ${props.key ?? props.name ?? classes[0] ?? ""}`;
    /** @type {Props} */
    this.props = { ...props, class: allClasses || undefined };
    this.children = children;
  }
}

/**
 * Describes an element, such as `h("p.muted", {}, "text")`.
 * @param {string} selector @param {Props} props @param {Child[]} children
 */
export const h = (selector, props, ...children) => new Tag(selector, props, children);

/** @type {WeakMap<EventTarget, Tag>} */
const drawn = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  drawn.get(/** @type {EventTarget} */ (event.currentTarget))?.props[`on${event.type}`]?.(event);
}

/** @param {HTMLElement} element @param {Tag} tag */
function update(element, tag) {
  const before = drawn.get(element)?.props;
  drawn.set(element, tag);
  for (const name of Object.keys({ ...before, ...tag.props })) {
    const value = tag.props[name];
    if (value === before?.[name] || name === "key" || name === "own") continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), dispatch);
    else if (name === "style") {
      for (const [property, to] of Object.entries(tag.props.style ?? {})) {
        element.style.setProperty(property, String(to));
      }
    } else if (value === false || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  if (tag.props.own) tag.props.own(element, !before);
  else patch(element, tag.children);
}

/** @param {Tag | string} item @returns {ChildNode} */
function create(item) {
  if (typeof item === "string") return document.createTextNode(item);
  return SVG_NAMES.has(item.name)
    ? document.createElementNS("http://www.w3.org/2000/svg", item.name)
    : document.createElement(item.name);
}

/** @param {unknown} child @returns {(Tag | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === false || child === null || child === undefined || child === "") return [];
  if (child instanceof Tag) return [child];
  return [typeof child === "object" ? JSON.stringify(child) : String(child)];
}

/** @param {Element} parent @param {Child} children */
function patch(parent, children) {
  const items = flatten(children);
  const spare = Map.groupBy(parent.childNodes, (node) => drawn.get(node)?.identity);
  const nodes = items.map(
    (item) => spare.get(item instanceof Tag ? item.identity : undefined)?.shift() ?? create(item),
  );
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [index, item] of items.entries()) {
    const node = nodes[index];
    if (item instanceof Tag) update(/** @type {HTMLElement} */ (node), item);
    else if (node.nodeValue !== item) node.nodeValue = item;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * Makes an element hold these children. It touches only what differs, so focus, selection, scroll
 * and what has been typed all stay.
 * @param {Element} parent @param {Child} children
 */
export function render(parent, children) {
  const focused = document.activeElement;
  patch(parent, children);
  // An element loses the focus when it is moved.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/** An element that is known to be there. @param {string} selector @param {ParentNode} within */
export const find = (selector, within = document) =>
  /** @type {HTMLElement} */ (within.querySelector(selector));
