// What surrounds every view: the navigation, and the header that says how the track is doing.

import { addressOf } from "../address.js";
import { call } from "../api.js";
import { usePoll } from "../poll.js";
import { html, useEffect, useRef } from "../preact.js";
import { scopeOf } from "../scope.js";
import { statusOf, trackStatuses } from "../status.js";
import { SECTIONS } from "../views/sections.js";
import { Heading, Loaded } from "./layout.js";
import { Sidebar } from "./sidebar.js";
import { Badge, Notice } from "./text.js";

const RIGHTS_POLL_MILLISECONDS = 60000;

/** @param {{address: import("../address.js").Address, repositories: import("../types.js").Metadata[]}} props */
export function Shell({ address, repositories }) {
  const { namespace, view, item, query } = address;
  /** @type {import("../poll.js").Polled<import("../types.js").Identity>} */
  const user = usePoll(() => call("user", { query: { namespace } }), [], RIGHTS_POLL_MILLISECONDS);
  /** @type {import("../poll.js").Polled<import("../types.js").Overview>} */
  const overview = usePoll(() => call(`namespaces/${encodeURIComponent(namespace)}/overview`), []);
  const repository = overview.data?.repositories.find((it) => it.name === address.repository);
  const preview = repository?.previews.find((it) => it.name === query.preview);
  const isFound = repository && (preview || !query.preview);
  const scope = overview.data && user.data && isFound ? scopeOf(namespace, { ...overview.data, isStale: overview.isStale }, repository, preview, user.data.rights) : undefined;

  const place = addressOf([namespace, address.repository, view, item], { preview: query.preview });
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  const lastPlace = useRef(place);
  useEffect(() => {
    if (lastPlace.current === place) return;
    lastPlace.current = place;
    scrollTo(0, 0);
    // The link that was followed is gone, unless it is in the navigation.
    if (document.activeElement === document.body) main.current?.focus({ preventScroll: true });
  }, [place]);

  function draw() {
    if (scope) return html`<${View} key=${place} scope=${scope} address=${address} />`;
    if (!user.data) return html`<${Loaded} from=${user} />`;
    const what = repository ? `preview ${query.preview}` : `Repository ${address.repository} in ${namespace}`;
    return html`<${Heading} title="Not found" /><${Notice} tone="idle">There is no ${what}.<//>`;
  }

  const unknown = { ...statusOf("Unknown"), message: overview.error?.message ?? "The API does not answer" };
  const statuses = overview.isStale ? [unknown] : scope ? trackStatuses(scope) : [];
  return html`<div class="shell">
    <button class="skip" onClick=${() => main.current?.focus()}>Skip to the content</button>
    <${Sidebar} address=${address} repositories=${repositories} user=${user.data} />
    <div>
      <header class="topbar">
        <${Crumbs} address=${address} />
        <div id="standing" role="status">
          ${statuses.map((it) => html`<div><${Badge} status=${it} /><span class="faint" title=${it.message}>${it.message}</span></div>`)}
        </div>
      </header>
      <main ref=${main} tabindex="-1"><${Loaded} from=${overview} draw=${draw} /></main>
    </div>
  </div>`;
}

/** @param {{scope: import("../scope.js").Scope, address: import("../address.js").Address}} props */
function View({ scope, address: { view, item, query } }) {
  const section = SECTIONS.find((it) => it.view === view);
  const component = item ? section?.item : section?.list;
  if (!section || !component) return html`<${Heading} title="Not found" /><${Notice} tone="idle">This address names no view.<//>`;
  if (section.needs && !scope.may[section.needs]) {
    return html`<${Heading} title=${section.title} />
      <${Notice} tone="idle">You do not have the right to read this namespace's ${section.title.toLowerCase()}.<//>`;
  }
  return html`<${component} scope=${scope} item=${item} query=${query} />`;
}

/** @param {{address: import("../address.js").Address}} props */
function Crumbs({ address: { namespace, repository, view, item, query: { preview } } }) {
  const section = SECTIONS.find((it) => it.view === view && it.view && it.list);
  return html`<nav class="crumbs" aria-label="Breadcrumbs">
    <a href=${addressOf([namespace, repository])}>${repository}</a>
    ${preview && html`<a href=${addressOf([namespace, repository], { preview })}>Preview ${preview}</a>`}
    ${section && html`<a href=${addressOf([namespace, repository, view], { preview })}>${section.title}</a>`}
    ${item && html`<span>${item}</span>`}
  </nav>`;
}
