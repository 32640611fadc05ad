// What was dropped on the page, as the entries that `upload` takes.

async function walk(entry, above) {
  const path = above + entry.name;
  if (entry.isFile) return [[path, await new Promise((resolve, reject) => entry.file(resolve, reject))]];
  const [reader, inside] = [entry.createReader(), []];
  // Each read gives only some of a folder's entries.
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    inside.push(...some);
  }
  if (!inside.length) return [[`${path}/`, null]];
  return (await Promise.all(inside.map((each) => walk(each, `${path}/`)))).flat();
}

export async function dropped(event) {
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  // The items are readable only until the first wait.
  const found = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  return (await Promise.all(found.map(([entry, file]) => (entry ? walk(entry, "") : [[file.name, file]])))).flat();
}

// A file that misses its mark would otherwise replace the page, and end the uploads.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
