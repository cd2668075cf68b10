import { withQuery } from "../address.js";
import { size } from "../format.js";
import { usePoll } from "../poll.js";
import { html, useEffect, useState } from "../preact.js";
import { statusOf } from "../status.js";
import { Card, Loaded } from "./layout.js";
import { LogBox } from "./log-box.js";
import { Badge } from "./text.js";

/** @typedef {import("../types.js").Build} Build */

/**
 * A Release's builds, each with its log.
 * @param {{scope: import("../scope.js").Scope, release: string, failedLog?: string, whole?: string}} props
 * `failedLog` is what the Release itself keeps of a failed build. `whole` is the function whose whole log is shown.
 */
export function Builds({ scope, release, failedLog, whole }) {
  const builds = usePoll(() => scope.get(`releases/${release}/builds`), [release]);
  const drawBuild = (/** @type {Build} */ build) => {
    const isWhole = whole === build.function;
    const label = `Build log of ${build.function}`;
    return html`<${Card} key=${build.function} title="Build of ${build.function}" actions=${html`<${Badge} status=${statusOf(build.state)} />`}>
      ${build.log && html`<div class="padded stack">
        ${build.omittedBytes > 0 && !isWhole && html`<p class="detail">
          The first ${size(build.omittedBytes)} of its log are left out. <a href=${withQuery({ log: build.function })}>Show the whole log</a>
        </p>`}
        ${isWhole ? html`<${WholeLog} scope=${scope} build=${build} label=${label} />` : html`<${LogBox} label=${label} text=${build.log} />`}
      </div>`}
    <//>`;
  };
  const draw = (/** @type {Build[]} */ all) => {
    if (all.length > 0 || !failedLog) return all.map(drawBuild);
    const title = "The end of the failed build's log";
    return html`<${Card} title=${title}><div class="padded"><${LogBox} label=${title} text=${failedLog} /></div><//>`;
  };
  return html`<${Loaded} from=${builds} draw=${draw} />`;
}

/** @param {{scope: import("../scope.js").Scope, build: Build, label: string}} props */
function WholeLog({ scope, build, label }) {
  const [log, setLog] = useState(/** @type {import("../poll.js").Polled<string>} */ ({}));
  useEffect(() => {
    const stop = new AbortController();
    let data = "";
    async function follow() {
      for await (const lines of scope.stream(`packages/${build.package}/log`, { follow: true }, stop.signal)) {
        data += lines.map((line) => `${line.text}\n`).join("");
        setLog({ data });
      }
    }
    follow().catch((error) => stop.signal.aborted || setLog({ data: data || undefined, error }));
    return () => stop.abort();
  }, [build.package]);
  return html`<${Loaded} from=${log} draw=${(/** @type {string} */ text) => html`<${LogBox} label=${label} text=${text} />`} />`;
}
