import type { ITerminalOptions } from "@xterm/xterm";
import { isDark } from "../theme";

/** For each colour: normal and bright on light, and then on dark. */
const COLOURS = {
  black: ["#20242c", "#626b7a", "#454c59", "#7d8696"],
  red: ["#c0302b", "#d9433b", "#f2756d", "#ff9a93"],
  green: ["#15753f", "#1c8a4c", "#56c98a", "#83e3ab"],
  yellow: ["#8a5c00", "#9c6a00", "#e2b552", "#f3d07f"],
  blue: ["#1d5ccc", "#2e6fe0", "#6ea6ff", "#9ac1ff"],
  magenta: ["#8f3bb3", "#a44cc9", "#cf92f2", "#e1b4fa"],
  cyan: ["#0c7280", "#108393", "#4fc6d4", "#85dfe9"],
  white: ["#b9c0cb", "#e4e8ee", "#c3cad6", "#ffffff"],
};

export function palette(host: HTMLElement): ITerminalOptions {
  const { color, backgroundColor } = getComputedStyle(host);
  const at = isDark() ? 2 : 0;
  const colours = Object.entries(COLOURS).flatMap(([name, shades]) => [
    [name, shades[at]],
    [`bright${name[0]?.toUpperCase()}${name.slice(1)}`, shades[at + 1]],
  ]);
  return {
    // Programs mostly assume a dark background.
    minimumContrastRatio: isDark() ? 1 : 4.5,
    theme: {
      ...Object.fromEntries(colours),
      foreground: color,
      cursor: color,
      background: backgroundColor,
      selectionBackground: "#4c8dff55",
    },
  };
}
