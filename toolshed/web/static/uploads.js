// Getting images and videos from the visitor. An image is { id, url, width, height, has_depth }.
import { post, problem } from "./api.js";
import { el } from "./dom.js";
import { toast } from "./ui.js";

/** The demo's photo, with its measured depth and its `credit`. */
export const examplePhoto = () => post("images/example");

async function upload(file, { uploads }) {
  const isVideo = file.type.startsWith("video/") || uploads.videos.suffixes.some((suffix) => file.name.toLowerCase().endsWith(suffix));
  const limit = uploads[isVideo ? "videos" : "images"].max_bytes;
  if (file.size > limit) throw problem(`The file is over the limit of ${limit >> 20} MB. ${isVideo ? "Cut it shorter" : "Scale it down"}.`);
  return { isVideo, images: isVideo ? await post("videos", file) : [await post("images", file)] };
}

/**
 * Let `target` take dropped files, and the page pasted ones. The function returned opens a file chooser.
 * `onAdded({ images, isVideo })` gets each in its turn, a video as its frames. `onStart(name, done)` hears of each
 * at once, and `done` later says whether it was added.
 */
export function acceptImages(target, { site, signal }, { onAdded, onStart }) {
  let last = Promise.resolve();
  function take(files) {
    for (const file of [...files]) {
      last = last.then(() => upload(file, site)).then(onAdded).then(() => true, (error) => {
        toast(`${file.name}: ${error.message}`);
        return false;
      });
      onStart?.(file.name, last);
    }
  }
  // By suffix too, since many systems know no media type for HEIC.
  const accept = ["image/*", "video/*", ...site.uploads.images.suffixes, ...site.uploads.videos.suffixes].join();
  const input = el("input", { type: "file", accept, multiple: true, hidden: true, change: () => {
    take(input.files);
    input.value = "";
  } });
  target.append(input);
  target.addEventListener("dragover", (event) => target.classList.toggle("dropping", event.dataTransfer.types.includes("Files")));
  target.addEventListener("dragleave", () => target.classList.remove("dropping"));
  target.addEventListener("drop", (event) => {
    target.classList.remove("dropping");
    take(event.dataTransfer.files);
  });
  document.addEventListener("paste", (event) => take(event.clipboardData.files), { signal });
  return () => input.click();
}
