export const THEMES = ["system", "light", "dark"] as const;
export type Theme = (typeof THEMES)[number];

const KEY = "trilane-theme";
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

export const chosenTheme = (): Theme =>
  THEMES.find((theme) => theme === localStorage.getItem(KEY)) ?? "system";

export const isDark = () =>
  chosenTheme() === "dark" || (chosenTheme() === "system" && darkSystem.matches);

function apply(): void {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("themechange"));
}

export function chooseTheme(theme: Theme): void {
  localStorage.setItem(KEY, theme);
  apply();
}

darkSystem.addEventListener("change", apply);
addEventListener("storage", apply);
apply();
