// Usage: node build.js FOLDER. Each file is gzipped, which is how nearly all clients take it.
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const folder = process.argv[2];
const common = { bundle: true, format: "esm", target: "es2022", outdir: folder, write: false };
const page = await build({
  ...common,
  entryPoints: { console: "app/main.tsx" },
  minify: true,
  metafile: true,
  legalComments: "none",
  banner: { js: "// The licences of what is bundled here are in licences.txt." },
});
const client = await build({ ...common, entryPoints: { trilane: "client/index.ts" } });

const packages = Object.keys(page.metafile.inputs).flatMap(
  (path) => path.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licences = [...new Set(packages)].map((path) => {
  const file = readdirSync(path).find((name) => name.startsWith("LICENSE"));
  return `${path.replace("node_modules/", "")}\n\n${readFileSync(join(path, file))}`;
});

const files = [
  ...[...page.outputFiles, ...client.outputFiles].map((file) => [file.path, file.contents]),
  ...["app/index.html", "app/icon.svg", "client/trilane.d.ts"].map((f) => [f, readFileSync(f)]),
  ["licences.txt", licences.join("\n\n")],
];
rmSync(folder, { recursive: true, force: true });
mkdirSync(folder, { recursive: true });
for (const [path, content] of files) {
  writeFileSync(join(folder, `${basename(path)}.gz`), gzipSync(content, { level: 9 }));
}
