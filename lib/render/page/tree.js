// The nodes in order, folded by module. A fold makes its rows when it is first opened.

const ROWS_AT_ONCE = 200;

// Users' text only ever becomes a text node.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

class Tree {
  // `rowOf` makes a step's row, and `summaryOf` what follows a fold's name.
  constructor(container, nodes, rowOf, summaryOf) {
    Object.assign(this, { container, nodes, rowOf, summaryOf });
    this.root = { items: [], first: 0, last: nodes.length - 1 };
    const open = [this.root];
    nodes.forEach((node, step) => {
      const path = node.module ? node.module.split(".", 32) : [];
      let depth = 0;
      while (depth < path.length && open[depth + 1]?.name === path[depth]) ++depth;
      open.length = depth + 1;
      for (const name of path.slice(depth)) {
        open.at(-1).items.push({ name, items: [], first: step });
        open.push(open.at(-1).items.at(-1));
      }
      for (const fold of open) fold.last = step;
      open.at(-1).items.push({ first: step, last: step });
    });
  }

  showAll() {
    this.show(this.root.items);
    // Folds that hold most of the graph would hide everything.
    const isLarge = (item) => item.items && item.last - item.first > this.nodes.length / 3;
    for (let pending = this.root.items.filter(isLarge); pending.length > 0; ) {
      const fold = pending.pop();
      if (fold.element) pending.push(...this.open(fold).items.filter(isLarge));
    }
  }

  showSteps(steps) {
    this.show(steps.map((step) => ({ first: step, last: step })));
    this.container.prepend(element("p", { className: "faint" }, `${steps.length} found`));
  }

  show(items) {
    this.container.replaceChildren();
    this.fill(this.container, items, 0);
  }

  fill(parent, items, start) {
    for (const item of items.slice(start, start + ROWS_AT_ONCE)) {
      item.element = item.items ? this.foldOf(item) : this.rowOf(item.first);
      parent.append(item.element);
    }
    const left = items.length - start - ROWS_AT_ONCE;
    if (left <= 0) return;
    const more = element("button", { className: "more" }, `${left} more`);
    more.onclick = () => {
      more.remove();
      this.fill(parent, items, start + ROWS_AT_ONCE);
    };
    parent.append(more);
  }

  foldOf(fold) {
    const summary = element("summary", {}, fold.name, ...this.summaryOf(fold));
    return element("details", { ontoggle: ({ target }) => target.open && target === fold.element && this.open(fold) }, summary);
  }

  open(fold) {
    if (fold.element.childElementCount === 1) this.fill(fold.element.appendChild(element("div")), fold.items, 0);
    fold.element.open = true;
    return fold;
  }

  // Opens the folds down to a step, and returns its row.
  reveal(step) {
    let parent = this.container;
    for (let fold = this.root; ; parent = this.open(fold).element.lastChild) {
      fold = fold.items.find((item) => item.first <= step && step <= item.last);
      while (fold.element?.parentNode !== parent) parent.lastChild.click();
      if (!fold.items) return fold.element;
    }
  }
}
