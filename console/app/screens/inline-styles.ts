// xterm.js makes style elements and style attributes, which our Content-Security-Policy forbids.
// This sends both through the CSS object model, which only a script can use.

const createElement = document.createElement.bind(document);

function sheetElement(): HTMLElement {
  const sheet = new CSSStyleSheet();
  const stand = createElement("template");
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
  Object.defineProperty(stand, "textContent", { set: (css) => sheet.replaceSync(css) });
  stand.remove = () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((one) => one !== sheet);
  };
  return stand;
}

document.createElement = (tag: string, options?: ElementCreationOptions) =>
  tag === "style" ? sheetElement() : createElement(tag, options);

HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};
