import { RollBack } from "../components/deploy-actions.js";
import { Holds } from "../components/holds.js";
import { Card, Heading, Loaded } from "../components/layout.js";
import { CommitLink } from "../components/links.js";
import { Table } from "../components/table.js";
import { Age, Badge } from "../components/text.js";
import { authorName } from "../format.js";
import { usePoll } from "../poll.js";
import { html } from "../preact.js";
import { releaseStatus } from "../status.js";

/** @typedef {import("../types.js").Release} Release */

/**
 * A track's Releases, newest first.
 * @param {import("../scope.js").Scope} scope
 */
export function useReleases(scope) {
  const isOwn = (/** @type {Release} */ release) => release.spec.repository === scope.trackName;
  return usePoll(async () => /** @type {Release[]} */ (await scope.get("releases")).filter(isOwn), []);
}

/**
 * The button that makes a Release live again, if it can be.
 * @param {{scope: import("../scope.js").Scope, release: Release}} props
 */
export function ServeAgain({ scope, release: { metadata, spec, status } }) {
  const { live } = scope.track;
  if (scope.preview || !status?.liveSince || metadata.name === live?.name) return null;
  return html`<${RollBack} scope=${scope} release=${metadata.name} isForward=${spec.sequence > (live?.sequence ?? Infinity)} />`;
}

/** @param {import("../scope.js").ViewProps} props */
export function ReleasesView({ scope }) {
  /** @param {Release[]} releases */
  function draw(releases) {
    const statusOf = (/** @type {Release} */ release) => releaseStatus(release, releases, scope.repository.rollout);
    /** @type {import("../components/table.js").Column<Release>[]} */
    const columns = [
      {
        title: "Release",
        style: "wide",
        cell: ({ metadata, spec }) => html`
          <a class="row-link" href=${scope.href("releases", metadata.name)}>${spec.subject || metadata.name}</a>
          <div class="byline"><span>${metadata.name}</span><span><${Age} time=${metadata.creationTimestamp} /></span></div>`,
      },
      { title: "Status", cell: (release) => html`<${Badge} status=${statusOf(release)} />` },
      { title: "Commit", style: "extra", cell: ({ spec }) => html`<${CommitLink} scope=${scope} commit=${spec.commit} />` },
      { title: "Author", style: "extra", cell: ({ spec }) => authorName(spec.author) },
      { title: "Action", style: "number extra", cell: (release) => html`<${ServeAgain} scope=${scope} release=${release} />` },
    ];
    return html`<${Card}>
      <${Table} columns=${columns} rows=${releases} keyOf=${(/** @type {Release} */ it) => it.metadata.name} empty="No commit has been read yet." />
    <//>`;
  }
  return html`
    <${Heading} title="Releases" about="Each commit becomes a Release, which goes live whole or not at all." />
    <${Holds} scope=${scope} />
    <${Loaded} from=${useReleases(scope)} draw=${draw} />`;
}
