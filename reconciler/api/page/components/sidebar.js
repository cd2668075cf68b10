import { addressOf, go } from "../address.js";
import { html, useEffect, useRef } from "../preact.js";
import { toggleTheme } from "../theme.js";
import { SECTIONS } from "../views/sections.js";
import { SignOut } from "../views/sign-in.js";
import { Icon } from "./icon.js";
import { Brand } from "./layout.js";

/**
 * @param {object} props
 * @param {import("../address.js").Address} props.address
 * @param {import("../types.js").Metadata[]} props.repositories
 * @param {import("../types.js").Identity} [props.user]
 */
export function Sidebar({ address: { namespace, repository, view, query }, repositories, user }) {
  const nav = useRef(/** @type {HTMLElement | null} */ (null));
  // On a phone the links are in a row that is wider than the screen.
  useEffect(() => {
    const link = /** @type {HTMLElement | null | undefined} */ (nav.current?.querySelector("[aria-current=page]"));
    if (link) nav.current?.scrollTo({ left: link.offsetLeft - (innerWidth - link.offsetWidth) / 2 });
  }, [view]);

  const current = `${namespace}/${repository}`;
  const names = [...new Set([...repositories.map((it) => `${it.namespace}/${it.name}`), current])].sort();
  const choose = (/** @type {{currentTarget: HTMLSelectElement}} */ event) => go(addressOf(event.currentTarget.value.split("/")));
  const drawLink = (/** @type {import("../views/sections.js").Section} */ section) => {
    const preview = section.view === "previews" ? undefined : query.preview;
    return html`<a href=${addressOf([namespace, repository, section.view], { preview })}
      class=${section.startsGroup ? "starts-group" : ""} aria-current=${section.view === view ? "page" : undefined}>
      <${Icon} name=${section.view || "overview"} />${section.title}
    </a>`;
  };
  const isViewOnly = user && !user.rights.deploy && !user.rights.invoke && !user.rights.changeWork;

  return html`<aside class="sidebar">
    <${Brand} />
    <select aria-label="Repository" value=${current} onChange=${choose}>
      ${names.map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
    </select>
    <nav ref=${nav} aria-label="Views">${SECTIONS.filter((section) => section.list).map(drawLink)}</nav>
    <div class="account">
      <div class="who" title=${user?.username}>
        <div>${user?.dev ? "meitner dev" : user?.username.replace(/^system:serviceaccount:[^:]*:/, "")}</div>
        ${isViewOnly && html`<div class="faint">View only</div>`}
      </div>
      <button class="plain" aria-label="Switch between light and dark" title="Switch between light and dark" onClick=${toggleTheme}>
        <${Icon} name="theme" />
      </button>
      <${SignOut} isSmall />
    </div>
  </aside>`;
}
