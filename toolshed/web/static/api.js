// Requests to the app's server. Paths are relative to api/. An error's message says what to do.

/** An error that is for the visitor to read, and no bug. */
export const problem = (message, status = 0) => Object.assign(new Error(message), { expected: true, status });

const unreachable = (error) => {
  if (error.name === "AbortError") throw error;
  throw problem("The app's server does not answer. Check that it still runs, and that your SSH tunnel is open.");
};

async function send(method, path, { query = {}, body, signal } = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const isJson = body !== undefined && !(body instanceof Blob);
  const response = await fetch(`api/${path}${pairs.length ? `?${new URLSearchParams(pairs)}` : ""}`, {
    method,
    signal,
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { "Content-Type": "application/json" } : {},
  }).catch(unreachable);
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  throw problem(said.error ?? `The server answered ${response.status}. Its terminal may say why.`, response.status);
}

const json = async (response) => (await response).json().catch(unreachable);
export const get = (path, options) => json(send("GET", path, options));
export const post = (path, body, options) => json(send("POST", path, { ...options, body }));
export const remove = (path, options) => json(send("DELETE", path, options));
export const getBytes = async (path, options) => (await send("GET", path, options)).arrayBuffer().catch(unreachable);

/** Call `onEvent` with each event of a `json_lines` reply, until it ends. With a `body` it is a POST. */
export async function stream(path, onEvent, options = {}) {
  const response = await send(options.body ? "POST" : "GET", path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.stream_error) throw problem(event.stream_error);
      onEvent(event);
    }
  }
}

/** Save a reply as a file. */
export async function download(path, name, options) {
  const href = URL.createObjectURL(new Blob([await getBytes(path, options)]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
