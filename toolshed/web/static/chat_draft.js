// The message that is being written. It outlasts a visit to another page, as its uploads do.
import { problem } from "./api.js";
import { el, fill } from "./dom.js";
import { iconButton, spinner } from "./ui.js";

/** `attached` has { images, isVideo }, and `uploading` has { name, done }. */
export const draft = { text: "", attached: [], uploading: [] };
export const attachments = el("div", { class: "attachments" });

function draw() {
  const ready = draft.attached.map((one, at) => {
    const [first] = one.images;
    const name = `${one.isVideo ? "Video" : "Image"} ${at + 1}`;
    return el("span", { title: first.credit },
      el("img", { src: `${first.url}?side=200`, alt: `${name} to send` }),
      one.isVideo && el("small", {}, `${one.images.length} frames`),
      iconButton("close", `Remove ${name.toLowerCase()}`, () => detach([one])));
  });
  fill(attachments, ready, draft.uploading.map(({ name }) => el("span", { class: "uploading faint" }, spinner(), el("span", { class: "clip" }, name))));
}

export function attach(one, most) {
  if (draft.attached.length >= most) throw problem(`A message takes at most ${most} images and videos.`);
  draft.attached.push(one);
  draw();
}

export function detach(some) {
  draft.attached = draft.attached.filter((one) => !some.includes(one));
  draw();
}

/** Show an upload until `done` says whether it was added. */
export function showUpload(name, done) {
  const upload = { name };
  upload.done = done.finally(() => {
    draft.uploading = draft.uploading.filter((other) => other !== upload);
    draw();
  });
  draft.uploading.push(upload);
  draw();
}

/** Whether all uploads were added, once none is left. */
export async function uploadsEnded() {
  let allAdded = true;
  while (draft.uploading.length) allAdded = (await Promise.all(draft.uploading.map(({ done }) => done))).every(Boolean) && allAdded;
  return allAdded;
}
