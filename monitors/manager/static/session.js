// The token is kept in localStorage, which belongs to one port. A cookie would also go to the S3 gateway's pages.
const STORED = "session";

export const isSignedIn = () => localStorage.getItem(STORED) !== null;
export const bucketPath = (bucket, rest) => `/api/buckets/${encodeURIComponent(bucket)}/${rest}`;

export function signOut() {
  localStorage.removeItem(STORED);
  dispatchEvent(new Event("signedout"));
}

export async function signIn(code) {
  localStorage.setItem(STORED, (await call("POST", "/api/session", { token: code })).token);
}

// Through XMLHttpRequest, since fetch does not report an upload's progress.
export function call(method, path, { query = {}, json, file, progress, token } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, `${path}?${new URLSearchParams(query)}`);
    request.responseType = "json";
    request.setRequestHeader("Authorization", `Bearer ${token ?? localStorage.getItem(STORED)}`);
    if (json) request.setRequestHeader("Content-Type", "application/json");
    if (progress) request.upload.onprogress = (event) => progress(event.loaded / event.total);
    request.onerror = request.ontimeout = () => reject(new Error("This host does not answer. Is the cluster running?"));
    request.onload = () => {
      const { status, response } = request;
      if (status === 200) return resolve(response);
      if (status === 401 && token === undefined && isSignedIn()) signOut();
      reject(Object.assign(new Error(response?.message ?? `The manager answered ${status}.`), { status }));
    };
    if (path === "/api/status") request.timeout = 15000;
    request.send(json ? JSON.stringify(json) : file);
  });
}
