// Usage: node checks.mjs CHECK PAGE REPORT   -> fails unless the page shows what the report holds.
// It leaves screenshots beside the page.
import assert from 'node:assert/strict';
import {readFileSync} from 'node:fs';

import {hover, withBrowser} from './browser.mjs';

const [check, file, json] = process.argv.slice(2);
const report = JSON.parse(readFileSync(json, 'utf8'));
const processes = [report.origin, ...report.fallout, ...report.others];

function assertMentions(text, ...parts) {
  for (const part of parts) assert(text.includes(part), `no ${part} in:\n${text}`);
}

const ticks = (page) => page.locator('#axis text').allTextContents();

/** In both schemes all text has WCAG's contrast, and the page is no wider than its window. */
async function assertLegible(open) {
  for (const colorScheme of ['light', 'dark']) {
    const page = await open({colorScheme});
    await page.screenshot({path: `${file}.${colorScheme}.png`, fullPage: true});
    const {worst, background} = await page.evaluate(contrast);
    assert(worst.ratio >= 4.5, `${colorScheme}: ${JSON.stringify(worst)}`);
    assert.equal(background < 0.5, colorScheme === 'dark');
    for (const width of [1280, 400]) {
      await page.setViewportSize({width, height: 900});
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    }
  }
}

/** Runs in the page. A canvas lays the colours over each other, however they are written. */
function contrast() {
  const canvas = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true});
  function luminance(colours) {
    for (canvas.fillStyle of colours) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((it) => (it / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  const behind = (it) =>
    it ? [...behind(it.parentElement), getComputedStyle(it).backgroundColor] : [];
  let worst = {ratio: Infinity};
  for (const element of document.body.querySelectorAll(':not(script, title, noscript)')) {
    if (![...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE)) continue;
    const [style, layers] = [getComputedStyle(element), behind(element)];
    if (element.matches('#flame text')) layers.push(getComputedStyle(element.previousSibling).fill);
    const ink = element instanceof SVGElement ? style.fill : style.color;
    const [dark, light] = [luminance(layers), luminance([...layers, ink])].sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    if (ratio < worst.ratio) worst = {ratio, text: element.textContent};
  }
  return {worst, background: luminance(behind(document.body))};
}

async function assertReadsWithoutScripts(open) {
  const page = await open({javaScriptEnabled: false});
  const {summary, evidence, advice} = report.verdict;
  const sentences = [summary, ...evidence, ...advice].map((it) => it.replaceAll('`', ''));
  assertMentions(await page.innerText('#verdict'), ...sentences);
  const folded = await page.innerText('#stacks');
  assert.match(folded, /fill_pixels.*decode_image.*load_batch.*decoder\.decode_image\(header/s);
  assert(!folded.includes('ffi_call'), folded);
  await page.locator('#stacks .whole > summary').first().click();
  assertMentions(await page.innerText('#stacks'), 'ffi_call');
  assertMentions(await page.innerText('#processes'), 'origin', 'fallout', 'exited with status 1');
  assertMentions(await page.innerText('#timeline'), 'needs JavaScript', 'SIGSEGV at 0x8');
}

async function assertZooms(page) {
  const whole = await ticks(page);
  await page.getByRole('button', {name: 'Last 10 ms'}).click();
  assertMentions(await ticks(page), '-8 ms', 'SIGSEGV');
  assertMentions(await hover(page, '#plot .death'), 'died of SIGSEGV');

  const x = async (text) => {
    const box = await page.locator('#axis').getByText(text, {exact: true}).boundingBox();
    return box.x + box.width / 2;
  };
  const y = (await page.locator('#plot').boundingBox()).y + 10;
  await page.mouse.move(await x('-8 ms'), y);
  await page.mouse.down();
  await page.mouse.move(await x('-6 ms'), y, {steps: 3});
  await page.mouse.up();
  assertMentions(await ticks(page), '-7.4 ms');
  assert.equal(await page.locator('#plot .death').count(), 0);

  for (const key of ['Shift', 'Control']) {
    const before = await page.textContent('#axis');
    await page.keyboard.down(key);
    await page.mouse.wheel(0, 400);
    await page.keyboard.up(key);
    await page.locator('#axis').filter({hasNotText: before}).waitFor();
  }
  await page.dblclick('#plot');
  assert.deepEqual(await ticks(page), whole);
}

const CHECKS = {
  async demo(open) {
    await assertReadsWithoutScripts(open);
    await assertLegible(open);
    const page = await open();
    assert.equal(await page.locator('#labels > *').count(), processes.length);
    assert.equal(await page.locator('#plot .curve.shared').count(), 3);
    const tip = await hover(page, '#plot .death');
    assertMentions(tip, `pid ${report.origin.pid}`, 'died of SIGSEGV', '4 MiB of shared memory');
    await assertZooms(page);
    // The other worker's SIGTERM shows in the lane of the trainer too, which sent it.
    const signal = await page.locator('#plot .signal').last().boundingBox();
    await page.mouse.move(signal.x + 5, (await page.locator('#plot').boundingBox()).y + 10);
    assertMentions(await page.innerText('#tip'), `(pid ${report.root_pid})`, '): SIGTERM from');
    await page.mouse.move(0, 0);
    await page.locator('#tip').waitFor({state: 'hidden'});
  },

  async crowd(open) {
    await assertLegible(open);
    const page = await open();
    assert(processes.length > 100);
    for (const rows of ['#labels > *', '.tree tbody tr']) {
      assert.equal(await page.locator(rows).count(), processes.length);
    }
    // The origin is in sight without scrolling among the lanes, and the last lane answers too.
    assertMentions(await hover(page, '#plot .death'), `pid ${report.origin.pid}`);
    const last = page.locator('#labels > :last-child');
    await last.scrollIntoViewIfNeeded();
    const {x, y, width} = await last.boundingBox();
    await page.mouse.move(x + width + 100, y + 10);
    assertMentions(await page.innerText('#tip'), (await last.innerText()).match(/\d{2,}/)[0]);
  },

  async flames(open) {
    await assertLegible(open);
    const page = await open();
    const box = (text) => page.locator('#flame > svg').filter({hasText: text}).first();
    const [narrow, root] = [box(/^augment /), page.locator('#flame > svg[y="0"][width="100%"]')];
    const share = await narrow.getAttribute('width');
    assert(parseFloat(share) < 100);
    await narrow.click();
    assert.equal(await narrow.getAttribute('width'), '100%');
    assert.equal(await box(/^multiply /).getAttribute('width'), '0%');
    await root.click();
    assert(Math.abs(parseFloat(await narrow.getAttribute('width')) - parseFloat(share)) < 0.1);
    assertMentions(await hover(page, '#plot .curve.resident'), 'of resident memory');
  },

  async gpu(open) {
    await assertLegible(open);
    const page = await open();
    assertMentions(
      await page.innerText('#gpus'),
      'held 768 MiB of GPU memory',
      'cudaMalloc 512 MiB',
    );
    assertMentions(await page.innerText('#chart'), 'GPU memory, up to 768 MiB');
    assertMentions(
      await hover(page, '#plot .death'),
      'raised MemoryError',
      '768 MiB of GPU memory',
    );
  },

  async hostile(open, complaints) {
    const page = await open();
    const tip = await hover(page, '#plot .death');
    assertMentions(tip, '<u>');
    assertMentions(
      await page.innerText('header'),
      '</script><img src=x>',
      '\\u{202e}',
      '\\u{1b}',
      '\ufffd',
    );
    assertMentions(await page.innerText('#stacks'), '<u>');
    assert.equal(await page.locator('u, img, [onclick]').count(), 0);
    assert.doesNotMatch(tip + (await page.content()), /[\x00-\x08\x0b-\x1f\u202e]/);
    assert.deepEqual(complaints, []);

    // Had any markup got in, the policy would not let it run or fetch.
    const harm = await page.evaluate(async () => {
      const script = Object.assign(document.createElement('script'), {text: 'window.ran = true'});
      document.body.append(script);
      const fetched = await fetch('data:,').then(
        () => true,
        () => false,
      );
      return {ran: window.ran ?? false, fetched};
    });
    assert.deepEqual(harm, {ran: false, fetched: false});
    page.removeAllListeners('console');
    assert(complaints.splice(0).every((it) => it.includes('Content Security Policy')));
  },

  /** A bad number in a shape is an error in the console. */
  async draws(open) {
    const page = await open();
    for (const button of await page.locator('.zooms button').all()) {
      await button.click();
      await page.hover('#plot');
      assertMentions(await page.innerText('#tip'), 'pid ');
      assert.doesNotMatch(await page.innerText('#chart'), /NaN|Infinity|undefined/);
    }
  },
};

await withBrowser(file, CHECKS[check]);
