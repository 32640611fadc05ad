// The token is kept in localStorage, which belongs to one port. A cookie would also go to the S3 gateway's pages.
const STORED = "session";
const PATIENCE_MILLISECONDS = 500;
const NO_ANSWER = "This host does not answer.";
const waiting = new Set();

export function session() {
  const stored = localStorage.getItem(STORED);
  return stored?.startsWith("{") ? JSON.parse(stored) : null;
}

export const isAdmin = () => session()?.user === null;
export const bucketPath = (bucket, rest) => `/api/buckets/${encodeURIComponent(bucket)}${rest ? `/${rest}` : ""}`;

export function signOut() {
  localStorage.removeItem(STORED);
  dispatchEvent(new Event("session"));
}

export async function signIn(authorization) {
  localStorage.setItem(STORED, JSON.stringify(await call("POST", "/api/session", { authorization })));
}

function showWaiting() {
  const waited = Date.now() - Math.min(...[...waiting].map((each) => each.since));
  const bar = document.getElementById("waiting");
  bar.hidden = !(waited >= PATIENCE_MILLISECONDS);
  const why = waited > 4000 ? ` for ${Math.round(waited / 1000)} s. If OSDs are down, this can take 30 s` : "";
  bar.textContent = `Waiting for the cluster${why}…`;
}
setInterval(showWaiting, PATIENCE_MILLISECONDS / 2);

// Through XMLHttpRequest, since fetch does not report an upload's progress. `quiet` is for calls that nobody waits for.
export function call(method, path, { query = {}, json, file, progress, authorization, quiet, timeout, signal } = {}) {
  const wait = { since: Date.now() };
  if (!quiet) waiting.add(wait);
  return new Promise((resolve, reject) => {
    const [request, token] = [new XMLHttpRequest(), session()?.token];
    const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
    request.open(method, `${path}?${new URLSearchParams(given)}`);
    request.responseType = "json";
    request.timeout = timeout ?? 0;
    request.setRequestHeader("Authorization", authorization ?? `Bearer ${token}`);
    if (json) request.setRequestHeader("Content-Type", "application/json");
    if (progress) request.upload.onprogress = (event) => progress(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort());
    request.onerror = request.ontimeout = request.onabort = () => reject(new Error(NO_ANSWER));
    request.onload = () => {
      const { status, response } = request;
      if (status === 200) return resolve(response);
      if (status === 401 && !authorization && token && token === session()?.token) signOut();
      const message = response?.message ?? `The manager answered ${status}.`;
      reject(Object.assign(new Error(message), { status, code: response?.code }));
    };
    request.send(json ? JSON.stringify(json) : file);
  }).finally(() => waiting.delete(wait));
}
