// Talks to the server. The token leaves the address bar at once, and goes only in a header.

const TOKEN = "kernlet.token";

export function useToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

export function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  useToken(token);
  history.replaceState(null, "", "/");
  return true;
}

export class ApiError extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

async function request(path, body, signal) {
  let response;
  try {
    response = await fetch(`/api/${path}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN) ?? ""}` },
      body: body && JSON.stringify(body),
      signal,
    });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError({ message: "The studio cannot be reached. Is it still running?" });
  }
  if (!response.ok) throw new ApiError((await response.json()).error);
  return response;
}

export async function call(path, body) {
  return (await request(path, body)).json();
}

/** Hands each event of a run to `onEvent`. A run that fails or breaks off throws. */
export async function stream(body, signal, onEvent) {
  const response = await request("run", body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice(6));
      if (event.error && !event.type) throw new ApiError(event.error);
      onEvent(event);
    }
  }
  throw new ApiError({ message: "The connection broke before the run ended." });
}
